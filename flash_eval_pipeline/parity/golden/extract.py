"""From a source to a golden set."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial

import pandas as pd

from flash_eval_pipeline.core import clock
from flash_eval_pipeline.core.contract import Contract
from flash_eval_pipeline.core.contract.sources import FieldMap, Source
from flash_eval_pipeline.core.errors import FlashEvalError
from flash_eval_pipeline.llm.formats.selection import read_operation
from flash_eval_pipeline.parity.golden.envelopes import opened_answers, opened_generations, refuse_envelopes
from flash_eval_pipeline.parity.golden.logged import ANSWERED_BY, is_baseline
from flash_eval_pipeline.parity.golden.pool import ANOTHER_MODEL, DUPLICATE, Pool
from flash_eval_pipeline.parity.golden.samples import DRAW_VERSION, GoldenSet, Manifest, hash_samples
from flash_eval_pipeline.parity.golden.set_aside import ids_set_aside
from flash_eval_pipeline.parity.golden.strata import draw
from flash_eval_pipeline.parity.rules import Rules
from flash_eval_pipeline.scorers.scorer import Scorer
from flash_eval_pipeline.storage.files.encoded import decoded
from flash_eval_pipeline.storage.sources import SourceQuery

_PROFILE = ["number", "label", "length", "articles", "items"]
_PROFILE_CHUNK = 50_000


@dataclass(frozen=True)
class Candidates:
    """The rows that may be drawn."""

    pool: Pool
    profile: pd.DataFrame
    manifest: Manifest  # without strata, which follow from the draw


def extract(
    contract: Contract,
    operation: str,
    source: Source,
    rules: Rules,
    fields: Collection[str],
    until: date,
    ids: Collection[str] | None = None,
    draw_version: int = DRAW_VERSION,
) -> GoldenSet:
    """Draw a golden set, or fetch the one with these `ids` again as its version read it. Nothing is written."""
    excluded = () if ids else ids_set_aside(contract, operation)
    with candidates(contract, operation, source, rules, fields, until, excluded, ids, draw_version) as found:
        if found.profile.empty:
            raise FlashEvalError(f"{operation}: `try` has used every usable row. Add new rows to the source.")
        size = len(found.profile) if ids or source.sample_size == "all" else source.sample_size
        drawn = draw(found.profile, size, source.seed)
        samples = [found.pool.sample(number, edge_cases) for number, edge_cases in drawn.picked.items()]
    samples.sort(key=lambda sample: sample.input_id)
    return GoldenSet(found.manifest.model_copy(update={"strata": drawn.strata}), samples, hash_samples(samples))


@contextmanager
def candidates(
    contract: Contract,
    operation: str,
    source: Source,
    rules: Rules,
    fields: Collection[str],
    until: date,
    excluded: Collection[str],
    ids: Collection[str] | None = None,
    draw_version: int = DRAW_VERSION,
) -> Iterator[Candidates]:
    """Read a source. Rows with `excluded` ids cannot be drawn, but they still count as traffic."""
    # A default that the contract merely spells out does not make an optional field required.
    names = FieldMap(**source.fields.model_dump(exclude_defaults=True))
    if draw_version > 1 and (source.traffic or source.langfuse) and not names.usage:
        names = names.model_copy(update={"usage": "usage"})
    source = source.model_copy(update={"fields": names})
    columns = [names.request or names.text, names.response or names.baseline]
    extraction = read_operation(contract, source, until, operation, columns, ids)
    texts = [names.text, names.baseline, *filter(None, [names.truth])]
    rows = extraction.rows
    if draw_version > 1 and not names.response:
        rows = opened_generations(rows) if source.langfuse else rows
        rows = rows if names.request else opened_answers(rows, names.baseline)
    rows = decoded(rows, texts) if draw_version > 1 else rows
    if ids is None and not names.request and any(model.is_called for model in rules.models.values()):
        rows = refuse_envelopes(rows, names)
    with closing(Pool(source, Scorer(rules.scoring), sorted(fields))) as pool:
        pool.fill(rows)
        if names.request or names.response:
            others = pool.keep_answers_of(partial(is_baseline, rules))
            extraction.skipped.update({f"{ANSWERED_BY}{name}": count for name, count in others.items()})
        set_aside, profile = pool.drop(excluded), _profile(pool)
        usable, left_out = len(profile) + set_aside, pool.left_out + extraction.skipped
        if not usable:
            raise _nothing_usable(operation, extraction.query, left_out)
        source_rows = usable + pool.left_out.total() - pool.left_out[DUPLICATE]
        manifest = Manifest(
            frozen_at=clock.now(),
            source=rules.source,
            query=extraction.query,
            seed=source.seed,
            fields=sorted(fields),
            source_rows=source_rows,
            left_out=dict(sorted(left_out.items())),
            strata={},
            daily_volume=source_rows / source.window_days if source.window_days else None,
            draw_version=draw_version,
            uncovered_rows=source_rows - usable - pool.left_out[ANOTHER_MODEL],
            unmapped_cache_field=pool.unmapped_cache_field,
            set_aside=set_aside,
        )
        yield Candidates(pool, profile, manifest)


def _profile(pool: Pool) -> pd.DataFrame:
    rows = pool.profile()
    chunks = [pd.DataFrame(chunk, columns=_PROFILE) for chunk in iter(lambda: rows.fetchmany(_PROFILE_CHUNK), [])]
    return pd.concat(chunks, ignore_index=True) if chunks else pd.DataFrame(columns=_PROFILE)


def _nothing_usable(operation: str, query: SourceQuery, left_out: Counter[str]) -> FlashEvalError:
    window = ""
    if query.window_start and query.window_end:
        window = f" in the window from {query.window_start:%Y-%m-%d %H:%M} to {query.window_end:%Y-%m-%d %H:%M} UTC"
    if left_out:
        reasons = "; ".join(f"{count:,} with {reason}" for reason, count in left_out.most_common(4))
        remedy = f"Left out: {reasons}. Check `source.fields`, and the operation's `scorer`, `labels` or `synonyms`."
    else:
        remedy = "Check `source.days`, `source.filter`, and that the rows' operation field has this name."
    return FlashEvalError(f"{query.location} has no usable row for {operation}{window}. {remedy}")
