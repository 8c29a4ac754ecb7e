"""One session at the review page, whatever the work: who is reviewing, and what their work has put out of date."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from urllib.parse import quote, unquote

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.review.server import page, read_form

_QUIET_S = 60
_NAME_CHARS = 80


class _NamelessError(Exception):
    """The browser has not said who is using it."""


class ReviewSession:
    """Without a `name`, the page asks for one: a login may be shared, and each person's work must count apart."""

    def __init__(self, name: str | None) -> None:
        self.reviewers = [name] if name else []  # everyone who has given a name, in order
        self._given = name
        # A browser sends a cookie to every port of a host, so a later session would inherit one with a fixed name.
        self._cookie = f"reviewer-{secrets.token_hex(4)}"
        self._due: dict[str, float] = {}
        self._lock = threading.Lock()

    def app(self, routes: Sequence[Route], earlier: Callable[[], Iterable[str]] = tuple) -> Starlette:
        """The pages, and the one that asks for a name. `earlier` gives those who can carry on with a click."""

        async def ask(request: Request, error: Exception | None = None) -> Response:
            names, is_get = sorted({*earlier(), *self.reviewers}), request.method == "GET"
            then = request.url.path if error and is_get else "/"
            return page("name.html.j2", 200 if is_get else 403, names=names, then=then, most=_NAME_CHARS)

        naming = [Route("/name", ask), Route("/name", self._take_name, methods=["POST"])]
        return Starlette(routes=[*routes, *naming], exception_handlers={_NamelessError: ask})

    def reviewer(self, request: Request) -> str:
        """Where there is none yet, the request is answered with the page that asks."""
        if name := unquote(request.cookies.get(self._cookie, "")) or self._given:
            return name
        raise _NamelessError

    def outdate(self, part: str, is_urgent: bool = True) -> None:
        """Note that the results of an operation or experiment are behind. Unfinished work waits for a pause."""
        with self._lock:
            if self._due.get(part) != 0:
                self._due[part] = 0 if is_urgent else time.monotonic() + _QUIET_S

    def take_outdated(self, only_due: bool = False) -> set[str]:
        with self._lock:
            taken = {part for part, due in self._due.items() if not only_due or due <= time.monotonic()}
            self._due = {part: due for part, due in self._due.items() if part not in taken}
        return taken

    async def _take_name(self, request: Request) -> Response:
        form = await read_form(request)
        name, then = " ".join(str(form.get("name", "")).split()), str(form.get("then", ""))
        if not 0 < len(name) <= _NAME_CHARS:
            raise FlashEvalError(f"Go back and give a name of up to {_NAME_CHARS} characters.")
        self.reviewers += [name] * (name not in self.reviewers)
        response = RedirectResponse("/" + then.lstrip("/"), 303)
        response.set_cookie(self._cookie, quote(name), httponly=True, samesite="strict")
        return response
