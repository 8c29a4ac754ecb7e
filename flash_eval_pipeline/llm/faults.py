"""Why an attempt failed, and so whether to try again.

One reading serves every provider, since routers and proxies pass on each other's errors.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from flash_eval_pipeline.core import clock

LONGEST_WAIT_S = 600

_SPENT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|spend_limit_(reached|exceeded)"
    r"|credit balance is too low|\"quotaId\":\s*\"[^\"]*PerDay"
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid|invalid_api_key")
_UNKNOWN_MODEL = re.compile(r"model_not_found|not a valid model")
_OVERLOADED = re.compile(r"overloaded|\"UNAVAILABLE\"", re.IGNORECASE)
_RETRY_DELAY = re.compile(r"\"retryDelay\":\s*\"(\d+(?:\.\d+)?)s\"")


class FaultKind(Enum):
    BUSY = auto()  # every call to the model waits, then tries again
    UNREACHABLE = auto()  # the same, with less patience
    TRANSIENT = auto()  # this call tries again
    SILENT = auto()  # the same, after a time-out
    REJECTED = auto()  # this call would only fail again
    FATAL = auto()  # every call would


class Fault(Exception):
    def __init__(self, kind: FaultKind, cause: str, remedy: str, said: str = "", wait_s: float | None = None):
        super().__init__(cause)
        self.kind = kind
        self.cause = cause
        self.remedy = remedy
        self.said = said  # the server's own words, which may quote a secret
        self.wait_s = wait_s  # how long the server asked us to stay away

    @property
    def worth_retrying(self) -> bool:
        return self.kind not in (FaultKind.REJECTED, FaultKind.FATAL)


def transient(cause: str) -> Fault:
    return Fault(FaultKind.TRANSIENT, cause, "Run the same command again.")


def from_response(status: int, headers: Mapping[str, str], body: str) -> Fault:
    """The fault in a reply whose status is not 200."""
    said, http = _message(body), f"HTTP {status}"
    if status == 402 or _SPENT.search(body):
        remedy = "Add credit or wait for the quota, then run the same command again."
        return Fault(FaultKind.FATAL, f"the quota or credit is spent ({http})", remedy, said)
    if status == 401 or _BAD_KEY.search(body) or (status == 403 and "moderation" not in body):
        remedy = "Check the key, its rights and `api_key_env`."
        return Fault(FaultKind.FATAL, f"the API key was refused ({http})", remedy, said)
    if status in (404, 405) or 300 <= status < 400 or _UNKNOWN_MODEL.search(body):
        remedy = "Check `model` and `base_url` (which ends in /v1 for `provider: openai` only)."
        return Fault(FaultKind.FATAL, f"the model or address was not found ({http})", remedy, said)
    if 400 <= status < 500 and status not in (408, 409, 425, 429, 499):
        remedy = "Check the model's settings and the prompt's length."
        return Fault(FaultKind.REJECTED, f"the request was rejected ({http})", remedy, said)
    wait_s = _asked_wait_s(headers, body)
    if wait_s is not None and wait_s > LONGEST_WAIT_S:
        cause = f"the server asked for a wait of {wait_s / 60:.0f} minutes ({http})"
        return Fault(FaultKind.FATAL, cause, "Run the same command after that.", said)
    if status in (429, 529) or wait_s is not None or _OVERLOADED.search(body):
        remedy = "Lower `concurrency` or set `requests_per_minute`, and run the same command again."
        return Fault(FaultKind.BUSY, f"the server is rate-limited or overloaded ({http})", remedy, wait_s=wait_s)
    return transient(f"the server failed ({http})")


def from_error_body(body: dict[str, Any]) -> Fault:
    """The fault in a 200 reply that holds an `error`, as routers send."""
    code = body["error"].get("code") if isinstance(body["error"], dict) else None
    return from_response(int(str(code)) if re.fullmatch(r"[45]\d\d", str(code)) else 200, {}, json.dumps(body))


def _message(body: str) -> str:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        document = json.loads(body)
        error = document["error"] if "error" in document else document  # noqa: SIM401 (may be a list)
        return str(error if isinstance(error, str) else error["message"])
    return body


def _asked_wait_s(headers: Mapping[str, str], body: str) -> float | None:
    waits = [float(delay) for delay in _RETRY_DELAY.findall(body)]
    with suppress(KeyError, ValueError):
        waits.append(float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        waits.append(float(headers["retry-after"]))
    with suppress(KeyError, ValueError, TypeError):
        waits.append((parsedate_to_datetime(headers["retry-after"]) - clock.now()).total_seconds())
    return max((wait for wait in waits if wait >= 0), default=None)
