"""Which traffic a golden set speaks for, and which it does not."""

from collections.abc import Iterator, Mapping

from flash_eval_pipeline.parity.golden.samples import LABEL_STRATUM, GoldenSet, Manifest
from flash_eval_pipeline.reporting.formats import count, excerpt, first_few, percent
from flash_eval_pipeline.storage.sources.extraction import NO_TIMESTAMP

_NAMED = 5


def coverage_warnings(golden: GoldenSet) -> list[str]:
    manifest = golden.manifest
    return [*_left_out(manifest), *_skew(manifest, len(golden.samples)), *_absent(manifest)]


def absent_strata(manifest: Manifest) -> dict[str, float]:
    """Those of which no row was drawn, with their share of the usable rows, largest first."""
    absent = {name: rows / _usable(manifest) for name, (rows, drawn) in manifest.strata.items() if not drawn}
    return dict(sorted(absent.items(), key=lambda item: -item[1]))


def _usable(manifest: Manifest) -> int:
    labelled = sum(rows for name, (rows, _) in manifest.strata.items() if name.startswith(LABEL_STRATUM))
    return labelled or int(manifest.source_rows * (1 - manifest.uncovered_share))


def _left_out(manifest: Manifest) -> Iterator[str]:
    if share := manifest.uncovered_share:
        commonest = sorted(manifest.left_out.items(), key=lambda item: -item[1])[:3]
        yield (
            f"{int(share * manifest.source_rows):,} of {count(manifest.source_rows, 'row')} ({percent(float(share))}) "
            "could not be used, and no verdict covers such traffic. Most often left out: "
            f"{'; '.join(f'{reason} ({rows:,})' for reason, rows in commonest)}."
        )
    if undated := manifest.left_out.get(NO_TIMESTAMP):
        yield f"Left out for want of a timestamp, and not counted as traffic: {count(undated, 'row')}."


def _skew(manifest: Manifest, size: int) -> Iterator[str]:
    """The first version of the draw forced in a row of each rare stratum, and the gates count rows unweighted."""
    usable = _usable(manifest)
    rare = {name: counts for name, counts in manifest.strata.items() if counts[0] * size < usable}
    classes = [counts for name, counts in rare.items() if name.startswith(LABEL_STRATUM)]
    groups = [(sum(rows for rows, _ in classes), sum(drawn for _, drawn in classes)), *rare.values()]
    rows, drawn = max(groups, key=lambda group: group[1] - group[0] * size / usable)
    if manifest.draw_version == 1 and drawn - rows * size / usable >= 0.5:
        yield (
            f"This golden set is skewed: rare cases make up {percent(drawn / size)} of it, but "
            f"{percent(rows / usable)} of the traffic, so its flagged share may be far from the true one. "
            "Redraw it with `flash-eval lock --amend REASON --redraw`."
        )


def _absent(manifest: Manifest) -> Iterator[str]:
    absent = absent_strata(manifest)
    classes = {name.removeprefix(LABEL_STRATUM): share for name, share in absent.items() if LABEL_STRATUM in name}
    if classes:
        yield (
            f"No sample was drawn of {len(classes):,} rare {'classes' if len(classes) > 1 else 'class'}, "
            f"{_share(sum(classes.values()))} of the traffic in all: {_listed(classes)}."
        )
    if edges := {name: share for name, share in absent.items() if LABEL_STRATUM not in name}:
        yield f"No sample was drawn of these rare edge cases: {_listed(edges)}."


def _listed(shares: Mapping[str, float]) -> str:
    return first_few([f"{excerpt(name, 40)} ({_share(share)})" for name, share in shares.items()], _NAMED)


def _share(share: float) -> str:
    return percent(share) if share >= 0.001 else "under 0.1%"
