"""Serves a page to the person at this machine, and to no other machine or web site.

Pages are plain forms on the `reporting.html` shell: a GET renders one, and a POST reads `await read_form(request)`,
stores it and redirects (303). `POST /finish` is provided here, and sets `finished`.
"""

import errno
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qsl

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import FormData
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.reporting.html import content_policy, render_page

_LOOPBACK = "127.0.0.1"
_MAX_FORM_BYTES = 1_000_000


def page(template: str, status: int = 200, **values: object) -> HTMLResponse:
    """A page from `review/templates`."""
    return HTMLResponse(render_page("flash_eval_pipeline.review", template, **values), status)


async def read_form(request: Request) -> FormData:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_FORM_BYTES:
            raise FlashEvalError("That is too much text, and nothing was saved. Go back and shorten it.")
    return FormData([*parse_qsl(body.decode(errors="replace"), keep_blank_values=True)])


@contextmanager
def serving(app: Starlette, port: int = 0, finished: threading.Event | None = None) -> Iterator[str]:
    """Serve on a thread and yield the address. Port 0 is any free one. A FlashEvalError is shown as a page."""
    with _listen(port) as listener:
        port = listener.getsockname()[1]
        guarded = _guarded(app, port, finished or threading.Event())
        server = uvicorn.Server(
            uvicorn.Config(guarded, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=5)
        )
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://{_LOOPBACK}:{port}/"
        finally:
            server.should_exit = True
            thread.join()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else "cannot be opened"
        raise FlashEvalError(f"Port {port} {cause}. Choose another with --port; 0 takes any free one.") from None


def _guarded(app: Starlette, port: int, finished: threading.Event) -> Starlette:
    async def guard(request: Request, answer: RequestResponseEndpoint) -> Response:
        # Another name for this address is how a web site would read the page; another origin, how it would post.
        host = request.headers.get("host", "")
        ours = host.partition(":")[0] in (_LOOPBACK, "localhost")
        if not ours or request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse(f"Refused. Open http://{_LOOPBACK}:{port}/ on this machine.", 403)
        response = await answer(request)
        response.headers["Content-Security-Policy"] = f"{content_policy()}; frame-ancestors 'none'"
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Cache-Control"] = "no-store"
        return response

    async def finish(request: Request) -> Response:
        finished.set()
        return page("message.html.j2", title="Finished", message="Everything is saved. You can close this tab.")

    def explain(request: Request, error: Exception) -> Response:
        return page("message.html.j2", 400, title="That did not work", message=str(error))

    app.add_exception_handler(FlashEvalError, explain)
    return Starlette(
        routes=[Route("/finish", finish, methods=["POST"]), Mount("", app)],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=guard)],
    )
