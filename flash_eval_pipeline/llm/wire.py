"""The HTTP transport under every SDK: aiohttp, timed at the socket, with failures raised as faults."""

import asyncio
import urllib.request
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import aiohttp
import httpx2

from flash_eval_pipeline.llm import faults
from flash_eval_pipeline.llm.faults import Fault, FaultKind
from flash_eval_pipeline.llm.timing import lag_s, take_turn

_CONNECT_TIMEOUT_S = 5
_SET_BY_AIOHTTP = ("host", "accept-encoding", "connection", "content-length")


@dataclass(slots=True)
class Stopwatch:
    """From the request's first byte leaving to the reply's last byte being read."""

    sent_at: float = 0.0
    latency_ms: float | None = None
    lag_ms: float = 0.0


# The SDKs stand between caller and transport. Without a stopwatch a request is a rehearsal, and is not sent.
stopwatch: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


class _Tap:
    """Stands in front of a connection's protocol, to read the clock before anything is parsed."""

    def __init__(self, protocol: asyncio.Protocol, watch: Stopwatch) -> None:
        self.protocol = protocol
        self.watch = watch

    def data_received(self, data: bytes) -> None:
        now = perf_counter()
        self.watch.latency_ms = (now - self.watch.sent_at) * 1000
        self.watch.lag_ms = min(lag_s(now) * 1000, self.watch.latency_ms)
        self.protocol.data_received(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.protocol, name)


class _TimedBody(aiohttp.BytesPayload):
    """Starts the stopwatch when it is written: after connecting, in one piece with the headers."""

    def __init__(self, content: bytes, watch: Stopwatch) -> None:
        super().__init__(content)
        self._watch = watch

    async def write_with_length(self, writer: Any, content_length: int | None) -> None:
        if transport := writer.transport:
            protocol = transport.get_protocol()
            transport.set_protocol(_Tap(protocol.protocol if isinstance(protocol, _Tap) else protocol, self._watch))
        self._watch.sent_at = perf_counter()
        await super().write_with_length(writer, content_length)


class Wire(httpx2.AsyncBaseTransport):
    """Connections to one address. Make it inside the event loop that will use it."""

    def __init__(self, address: str, timeout_s: float) -> None:
        url = httpx2.URL(address)
        self._host = url.netloc.decode()
        self._timeout_s = timeout_s
        proxies = {} if urllib.request.proxy_bypass(self._host) else urllib.request.getproxies()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=url.scheme != "https" or httpx2.create_ssl_context()),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(timeout_s, sock_connect=_CONNECT_TIMEOUT_S),
            proxy=proxies.get(url.scheme),  # looked up once: `trust_env` does it in a thread for each call
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        watch = stopwatch.get()
        body = await self._exchange(request, watch) if watch else b"{}"
        await take_turn()
        return httpx2.Response(200, content=body)

    async def status_of(self, url: str, headers: dict[str, str]) -> int | None:
        """Of an untimed GET. None where no reply comes; 0 where the connection is not secure, and never will be."""
        try:
            async with self._session.get(url, headers=headers, allow_redirects=False) as response:
                await response.read()
                return response.status
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            return 0 if isinstance(error, aiohttp.ClientSSLError) else None

    async def aclose(self) -> None:
        await self._session.close()

    async def _exchange(self, request: httpx2.Request, watch: Stopwatch) -> bytes:
        headers = [pair for pair in request.headers.multi_items() if pair[0] not in _SET_BY_AIOHTTP]
        data = _TimedBody(request.content, watch)
        try:
            # A redirect is not followed, since it would carry the key to another address.
            async with self._session.post(
                str(request.url), headers=headers, data=data, allow_redirects=False
            ) as response:
                body = await response.read()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise self._fault(error) from None
        if response.status != 200:
            raise faults.from_response(response.status, response.headers, body.decode(errors="replace"))
        return body

    def _fault(self, error: Exception) -> Fault:
        if isinstance(error, aiohttp.ClientSSLError):
            remedy = "Check `base_url`, or name your certificate authority's file in SSL_CERT_FILE."
            return Fault(FaultKind.FATAL, f"no secure connection to {self._host} could be made", remedy)
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            remedy = "Check `base_url` and that the server is up, then run the same command again."
            return Fault(FaultKind.UNREACHABLE, f"cannot connect to {self._host}", remedy)
        if isinstance(error, TimeoutError):
            remedy = "Run the same command again, or raise `timeout_s`."
            return Fault(FaultKind.SILENT, f"the call timed out after {self._timeout_s:g} s", remedy)
        return faults.transient("the connection was dropped")
