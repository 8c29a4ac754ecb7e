"""Runs a batch on a thread of its own, while the caller's shows progress and takes the signals.

An interrupt then never lands inside the event loop, whoever's handler raises it.
"""

import asyncio
import gc
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AsyncExitStack, contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from flash_eval_pipeline.llm.batch import Batch
from flash_eval_pipeline.llm.timing import TimingLoop

_REFRESH_S = 0.25


def run_batch(batch: Batch, step: str, totals: dict[str, int]) -> None:
    with _sigterm_as_interrupt(), ThreadPoolExecutor(1, "flash-eval-calls") as thread:
        try:
            running = thread.submit(_run_loop, batch)
            _show_progress(batch, step, totals, running)
        finally:
            batch.interrupted = True
    running.result()


def _run_loop(batch: Batch) -> None:
    async def main() -> None:
        async with AsyncExitStack() as closing:
            await batch.connect(closing)
            with _short_collections():
                await batch.run()

    with asyncio.Runner(loop_factory=TimingLoop) as runner:
        runner.run(main())


def _show_progress(batch: Batch, step: str, totals: dict[str, int], running: Future[None]) -> None:
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", style="yellow"),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
    with progress:
        bars = {name: progress.add_task(f"{step}: {name}", total=n, note="") for name, n in totals.items()}
        while not wait([running], _REFRESH_S).done:
            for name, bar in bars.items():
                missed = batch.unanswered[name]
                note = f"{missed} unanswered" if missed else ""
                progress.update(bar, completed=batch.answered[name] + missed, note=note)
            progress.refresh()


@contextmanager
def _short_collections() -> Iterator[None]:
    """Keep the collector off what is already loaded: one pass over the SDKs would stall every call."""
    frozen_by_others = gc.get_freeze_count()
    gc.freeze()
    try:
        yield
    finally:
        if not frozen_by_others:
            gc.unfreeze()


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    ours = in_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
