"""The stratified draw, in which every row has the same chance."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from flash_eval_pipeline.parity.golden.samples import LABEL_STRATUM

_EDGE_QUANTILE = 0.9


@dataclass(frozen=True)
class Draw:
    picked: dict[int, list[str]]  # row number to its edge cases
    strata: dict[str, tuple[int, int]]  # name to its count in the pool, and in the sample


def draw(profile: pd.DataFrame, size: int, seed: int) -> Draw:
    """Pick `size` rows from a profile (number, label, length, articles, items) sorted by label and time.

    The rows are grouped by label and edge cases, cut into `size` runs, and one is taken from each run. So every
    stratum gets about its share, spread over the window. One that is too rare for a row may get none.
    """
    edges = _edge_cases(profile)
    order = pd.concat([profile["label"], edges], axis="columns").sort_values(["label", *edges], kind="stable").index
    chosen = order[one_per_run(len(order), size, seed)] if size < len(order) else order
    labels, drawn = profile["label"].value_counts().sort_index(), profile["label"][chosen].value_counts()
    names = np.array(edges.columns)
    return Draw(
        picked={
            number: names[flags].tolist()
            for number, flags in zip(profile["number"][chosen].tolist(), edges.loc[chosen].to_numpy(), strict=True)
        },
        strata={f"{LABEL_STRATUM}{label}": (int(rows), int(drawn.get(label, 0))) for label, rows in labels.items()}
        | {str(name): (int(rows.sum()), int(rows[chosen].sum())) for name, rows in edges.items() if rows.any()},
    )


def one_per_run(rows: int, size: int, seed: int) -> np.ndarray:
    """The positions to take. Each has the chance `size / rows` exactly, since the gates count rows unweighted.

    Runs differ in length by a row, which would favour the rows of the short ones. So the long and short runs are
    shuffled, and laid around a circle from a random start.
    """
    chance = np.random.RandomState(seed)
    lengths = chance.permutation(np.diff(np.arange(size + 1) * rows // size))
    ends = np.cumsum(lengths)
    return np.asarray((chance.randint(ends - lengths, ends) + chance.randint(rows)) % rows)


def _edge_cases(profile: pd.DataFrame) -> pd.DataFrame:
    def top(column: str) -> "pd.Series[bool]":
        values = profile[column]
        return (values >= values.quantile(_EDGE_QUANTILE)) & (values > values.median())

    several = profile["articles"] > 1
    return pd.DataFrame(
        {
            "long": top("length"),
            "several_articles": several,
            "large_cluster": several & top("articles"),
            "many_items": top("items"),
            "no_items": profile["items"] == 0,
        }
    )
