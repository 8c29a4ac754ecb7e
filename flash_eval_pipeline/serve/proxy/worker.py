"""One process that serves calls until it is told to stop, and then finishes those that it has begun."""

import asyncio
import gc
import os
import signal
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from aiohttp import web

from flash_eval_pipeline.core.limits import MAX_BODY_BYTES
from flash_eval_pipeline.serve.dispatcher import Dispatcher
from flash_eval_pipeline.serve.proxy.answering import json_response
from flash_eval_pipeline.serve.proxy.endpoints import respond
from flash_eval_pipeline.serve.proxy.reloading import POLL_S, Reloader
from flash_eval_pipeline.serve.recorder import logger

_LONGEST_DRAIN_S = 300
_BACKLOG = 2048


class Worker:
    def __init__(self, reloader: Reloader, token: bytes, supervisor: int | None = None) -> None:
        self._reloader, self._token, self._supervisor = reloader, token, supervisor
        self._dispatcher = reloader.dispatcher
        self._in_flight: Counter[Dispatcher] = Counter()
        self._stopping, self._giving_up = asyncio.Event(), asyncio.Event()

    async def run(self, listener: socket.socket, signals: Sequence[int], on_ready: Callable[[], None]) -> None:
        for number in signals:
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        app = web.Application(client_max_size=MAX_BODY_BYTES + 1)
        app.router.add_get("/healthz", self._health)
        app.router.add_route("*", "/{path:.*}", self._respond)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        await self._dispatcher.start()
        gc.freeze()  # What is loaded by now stays, and need not be searched for cycles while a user waits.
        gc.set_threshold(5000, 10)
        site = web.SockSite(runner, listener, backlog=_BACKLOG)
        await site.start()
        on_ready()
        async with asyncio.TaskGroup() as background:
            background.create_task(self._watch(background))
            await self._stopping.wait()
            await site.stop()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._drained(), _LONGEST_DRAIN_S)
            await runner.cleanup()
        await self._dispatcher.close()

    async def _health(self, _: web.Request) -> web.Response:
        if self._stopping.is_set():
            return json_response(b'{"status":"draining"}', 503)
        return json_response(b'{"status":"ok"}')

    async def _respond(self, http: web.Request) -> web.StreamResponse:
        """A call stays with the contract under which it began."""
        dispatcher = self._dispatcher
        self._in_flight[dispatcher] += 1
        try:
            response = await respond(http, dispatcher, self._token)
            if self._stopping.is_set():
                response.force_close()
                with suppress(ConnectionError):  # It is sent here, so that the drain waits for a slow reader too.
                    await response.prepare(http)
                    await response.write_eof()
            return response
        finally:
            self._in_flight[dispatcher] -= 1

    async def _watch(self, background: asyncio.TaskGroup) -> None:
        while not await _comes(self._stopping, POLL_S):
            if self._supervisor and os.getppid() != self._supervisor:  # It was killed, and can no longer stop us.
                self._stopping.set()
            elif await asyncio.to_thread(self._reloader.poll):
                with _never_fatal():
                    await self._reloader.dispatcher.start()
                earlier, self._dispatcher = self._dispatcher, self._reloader.dispatcher
                background.create_task(self._retire(earlier))
                background.create_task(asyncio.to_thread(self._reloader.check_approvals))

    async def _retire(self, dispatcher: Dispatcher) -> None:
        while self._in_flight[dispatcher]:
            await asyncio.sleep(POLL_S)
        del self._in_flight[dispatcher]
        with _never_fatal():
            await dispatcher.close()

    async def _drained(self) -> None:
        """It waits at least once, for the requests that are on their way in."""
        while not await _comes(self._giving_up, 0.1) and self._in_flight.total():
            pass

    def _stop(self) -> None:
        """A second signal cuts the drain short."""
        (self._giving_up if self._stopping.is_set() else self._stopping).set()


@contextmanager
def _never_fatal() -> Iterator[None]:
    try:
        yield
    except Exception:
        logger.exception("Something failed while the contract was being exchanged. Calls go on.")


async def _comes(event: asyncio.Event, within_s: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), within_s)
    return event.is_set()
