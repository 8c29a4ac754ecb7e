"""Has a provider's SDK address and sign a request, and takes it before it is sent.

So addresses, API versions and signatures are the SDK's, while sending, timing and retries are ours.
"""

import asyncio
import json
from dataclasses import dataclass
from typing import NoReturn

import httpx2

from flash_eval_pipeline.llm.faults import Fault, FaultKind
from flash_eval_pipeline.llm.providers import provider_of
from flash_eval_pipeline.llm.providers.base import Body, Endpoint

_SET_ON_SENDING = ("host", "connection", "content-length")


@dataclass(frozen=True, slots=True)
class SignedRequest:
    url: str
    headers: dict[str, str]
    content: bytes


class _Intercepted(BaseException):
    """Not an `Exception`, which the SDKs would catch and retry."""

    def __init__(self, request: httpx2.Request) -> None:
        self.request = request


def _intercept(request: httpx2.Request) -> NoReturn:
    raise _Intercepted(request)


class Signer:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._provider = endpoint, provider_of(endpoint.model)
        http = httpx2.Client(transport=httpx2.MockTransport(_intercept), headers={"accept-encoding": "gzip, deflate"})
        self._call_sdk = self._provider.connect(endpoint, http)
        self._by_streaming: dict[bool, SignedRequest] = {}

    async def sign(self, body: Body, *, stream: bool, passed_on: dict[str, str] | None = None) -> SignedRequest:
        """With a fixed key, every request has the same address and headers, so the SDK is asked once."""
        model = self._endpoint.model
        body = body | self._provider.STREAM_FIELDS if stream else body
        if model.region:
            signed = await asyncio.to_thread(self._ask_sdk, body, stream)  # it may have to fetch a token
            if model.provider == "anthropic":  # whose SDK moves the model's name from the body to the address
                return signed
        else:
            signed = self._by_streaming[stream] = self._by_streaming.get(stream) or self._ask_sdk({}, stream)
        headers = signed.headers | (passed_on or {}) | self._provider.headers_for(self._endpoint, body)
        content = json.dumps(body, ensure_ascii=False, separators=(",", ":"), default=str).encode(errors="replace")
        return SignedRequest(signed.url, {name: value for name, value in headers.items() if value}, content)

    def _ask_sdk(self, body: Body, stream: bool) -> SignedRequest:
        try:
            self._call_sdk(body, stream)
        except _Intercepted as intercepted:
            request = intercepted.request
        except Exception as error:  # each cloud's library has errors of its own
            is_passing = getattr(error, "retryable", False) or type(error).__name__ == "TransportError"
            kind = FaultKind.UNREACHABLE if is_passing else FaultKind.FATAL
            raise Fault(kind, "the request could not be signed", "Check the model's credentials.", str(error)) from None
        headers = {name: value for name, value in request.headers.items() if name not in _SET_ON_SENDING}
        return SignedRequest(str(request.url), headers, request.content)
