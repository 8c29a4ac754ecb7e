"""HTTP for every provider: aiohttp, timed as the bytes leave and arrive, with failures raised as faults."""

import re
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import perf_counter
from types import SimpleNamespace

import aiohttp
import httpx2
from yarl import URL

from flash_eval_pipeline.llm import faults
from flash_eval_pipeline.llm.faults import Fault, FaultKind
from flash_eval_pipeline.llm.signing import SignedRequest
from flash_eval_pipeline.llm.timing import lag_s

_CONNECT_TIMEOUT_S = 5
_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")


@dataclass(frozen=True, slots=True)
class HttpReply:
    status: int
    headers: Mapping[str, str]
    body: bytes | None  # None where it was a stream of events
    latency_ms: float  # from the request leaving to the reply's last byte being read
    lag_ms: float


class Wire:
    """Connections to one address. Make it inside the event loop that will use it."""

    def __init__(self, address: str, timeout_s: float) -> None:
        url = httpx2.URL(address)
        self._host, self._timeout_s = url.netloc.decode(), timeout_s
        self._proxy = _proxy_for(url.scheme, self._host)  # looked up once: `trust_env` does it for each call
        is_secure = "https" in (url.scheme, (self._proxy or "").partition(":")[0])
        tracing = aiohttp.TraceConfig()
        tracing.on_request_chunk_sent.append(_start_clock)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=not is_secure or httpx2.create_ssl_context()),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(timeout_s, sock_connect=_CONNECT_TIMEOUT_S),
            proxy=self._proxy,
            trace_configs=[tracing],
        )

    async def post(self, request: SignedRequest, on_event: Callable[[bytes], None] | None = None) -> HttpReply:
        """If the reply is a stream of server-sent events, `on_event` gets each as it came."""
        if self._proxy and not self._proxy.startswith(("http://", "https://")):
            remedy = "Name an HTTP proxy in HTTPS_PROXY, or list the host in NO_PROXY."
            raise Fault(FaultKind.FATAL, "the proxy in the environment is not an HTTP proxy", remedy)
        clock, body = {"sent_at": perf_counter()}, None
        try:
            async with self._session.post(
                URL(request.url, encoded=True),
                headers=request.headers,
                data=request.content,
                allow_redirects=False,  # a redirect would carry the key to another address
                trace_request_ctx=clock,
            ) as response:
                if on_event and response.status == 200 and response.content_type == "text/event-stream":
                    await _pass_events(response.content, on_event)
                else:
                    body = await response.read()
                now = perf_counter()
        except _FAILURES as error:
            raise self._fault(error) from None
        latency_s = now - clock["sent_at"]
        return HttpReply(response.status, response.headers, body, latency_s * 1000, min(lag_s(now), latency_s) * 1000)

    async def status_of(self, url: str, headers: dict[str, str]) -> int | None:
        """Of an untimed GET. None where no reply comes; 0 where the connection is not secure, and never will be."""
        try:
            async with self._session.get(url, headers=headers, allow_redirects=False) as response:
                await response.read()
                return response.status
        except _FAILURES as error:
            return 0 if isinstance(error, aiohttp.ClientSSLError) else None

    async def close(self) -> None:
        await self._session.close()

    def _fault(self, error: Exception) -> Fault:
        if isinstance(error, aiohttp.ClientSSLError):
            remedy = "Check `base_url`, or name your certificate authority's file in SSL_CERT_FILE."
            return Fault(FaultKind.FATAL, f"no secure connection to {self._host} could be made", remedy)
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return faults.from_proxy(error.status)
        if isinstance(error, aiohttp.ClientProxyConnectionError):
            return Fault(FaultKind.UNREACHABLE, "cannot connect to the proxy", faults.CHECK_THE_PROXY)
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            remedy = "Check `base_url` and that the server is up, then run the same command again."
            return Fault(FaultKind.UNREACHABLE, f"cannot connect to {self._host}", remedy)
        if isinstance(error, TimeoutError):
            remedy = "Run the same command again, or raise `timeout_s`."
            return Fault(FaultKind.SILENT, f"the call timed out after {self._timeout_s:g} s", remedy)
        return faults.transient("the connection was dropped")


def _proxy_for(scheme: str, host: str) -> str | None:
    proxies = {} if urllib.request.proxy_bypass(host) else urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


async def _start_clock(_session: object, context: SimpleNamespace, _chunk: object) -> None:
    """The body is written after connecting, in one piece with the headers."""
    if context.trace_request_ctx:
        context.trace_request_ctx["sent_at"] = perf_counter()


async def _pass_events(content: aiohttp.StreamReader, on_event: Callable[[bytes], None]) -> None:
    unfinished = b""
    async for data in content.iter_any():
        *events, unfinished = _EVENT_END.split(unfinished + data)
        for event in events:
            on_event(event)
    if unfinished:
        on_event(unfinished)
