"""Interactions as a frame of numbers, without their text, so that millions fit in memory."""

from collections.abc import Iterable, Mapping
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa

from flash_eval_pipeline.core.contract.surfaces import Experiment
from flash_eval_pipeline.core.interactions import EVENTS, Event, Interaction

Split = tuple[tuple[str, float], ...]  # each arm with its share, by name; empty where unknown

_CHUNK = 20_000
_REPEAT_WITHIN = pd.Timedelta(hours=24)
_NAME = pa.dictionary(pa.int32(), pa.string())
_SCHEMA = pa.schema(
    {
        "trace_id": pa.string(),
        "time": pa.timestamp("us", tz="UTC"),
        **dict.fromkeys(["user_id", "surface", "model", "experiment_id", "arm", "topic"], _NAME),
        **dict.fromkeys(["cost_usd", "latency_ms"], pa.float64()),
        **dict.fromkeys(["failures", "fallbacks"], pa.bool_()),
        **dict.fromkeys(["events", "split"], pa.int32()),
    }
)


class Facts:
    """`frame` has a row for each interaction and a true-or-false column for each thing that is counted."""

    def __init__(self, interactions: Iterable[Interaction], experiments: Mapping[str, Experiment]) -> None:
        self._experiments = experiments
        self._event_sets: dict[tuple[Event, ...], int] = {}
        self._weights: dict[tuple[tuple[str, float], ...], int] = {}
        self.splits: list[Split] = []  # the `split` column is an index into this
        rows, chunks = map(self._row, interactions), []
        while chunk := list(islice(rows, _CHUNK)):
            chunks.append(pa.record_batch(list(zip(*chunk, strict=True)), schema=_SCHEMA))
        frame: pd.DataFrame = pa.Table.from_batches(chunks, _SCHEMA).to_pandas()
        for event in EVENTS:
            frame[event] = frame["events"].isin([n for events, n in self._event_sets.items() if event in events])
        frame["day"] = frame["time"].dt.floor("D")
        frame["interactions"] = True
        frame["with_known_cost"] = frame["cost_usd"].notna()
        frame["could_repeat"] = frame["shown"] & frame["topic"].notna() & frame["user_id"].notna()
        frame["repeated"] = _repeated(frame)
        self.frame = frame

    def _row(self, each: Interaction) -> tuple[object, ...]:
        return (
            *(each.trace_id, each.time, each.user_id, each.surface, each.model, each.experiment_id, each.arm),
            *(each.topic, each.cost_usd, each.latency_ms, each.error is not None, each.fallback),
            self._event_sets.setdefault(each.events, len(self._event_sets)),
            self._split_of(each) if each.experiment_id else -1,
        )

    def _split_of(self, each: Interaction) -> int:
        """An imported row does not say what the weights were, so the contract's stand in."""
        declared = self._experiments.get(each.experiment_id or "")
        weights = tuple((each.weights or (declared.arms if declared else {})).items())
        if weights not in self._weights:
            total = sum(weight for _, weight in weights)
            split = tuple(sorted((arm, round(weight / total, 9)) for arm, weight in weights if weight))
            self.splits += [] if split in self.splits else [split]
            self._weights[weights] = self.splits.index(split)
        return self._weights[weights]


def _repeated(frame: pd.DataFrame) -> np.ndarray:
    """Looks across surfaces, models and days: it is the same user who sees the topic again."""
    shown = frame.loc[frame["could_repeat"], ["user_id", "topic", "time", "trace_id"]].sort_values(["time", "trace_id"])
    since_last = shown.groupby(["user_id", "topic"], observed=True)["time"].diff()
    return np.asarray((since_last <= _REPEAT_WITHIN).reindex(frame.index, fill_value=False))
