"""The stratified draw."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

_EDGE_QUANTILE = 0.9


@dataclass(frozen=True)
class Draw:
    picked: dict[int, list[str]]  # row number to its edge cases
    strata: dict[str, tuple[int, int]]  # name to its count in the pool, and in the sample


def draw(profile: pd.DataFrame, size: int, seed: int) -> Draw:
    """Pick `size` rows from a profile (number, label, length, articles, items) sorted by label and time.

    The rows are grouped by label and edge cases, cut into `size` equal runs, and one is taken from each
    run. So every stratum gets its share to within a row or two, spread over the window.
    """
    edges = _edge_cases(profile)
    labels = pd.get_dummies(profile["label"], prefix="label", prefix_sep=": ")
    strata = pd.concat([labels, edges], axis="columns")
    order = pd.concat([profile["label"], edges], axis="columns").sort_values(["label", *edges], kind="stable").index
    chosen = order[_one_per_run(strata.loc[order], size, seed)] if size < len(order) else order
    names = np.array(edges.columns)
    return Draw(
        picked={
            number: names[flags].tolist()
            for number, flags in zip(profile["number"][chosen].tolist(), edges.loc[chosen].to_numpy(), strict=True)
        },
        strata={
            str(name): (int(members.sum()), int(members[chosen].sum()))
            for name, members in strata.items()
            if members.any()
        },
    )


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


def _one_per_run(strata: pd.DataFrame, size: int, seed: int) -> np.ndarray:
    chance = np.random.RandomState(seed)
    starts = np.arange(size + 1) * len(strata) // size
    picks = chance.randint(starts[:-1], starts[1:])
    # A stratum too rare for a run of its own takes the place of a neighbour, so that it is present.
    reserved: set[int] = set()
    for name in strata.sum().sort_values(kind="stable").index:
        members = strata[name].to_numpy()
        if members.any() and not members[picks].any():
            member = chance.choice(np.flatnonzero(members))
            own_run = int(np.searchsorted(starts, member, side="right")) - 1
            if free := set(range(size)) - reserved:
                picks[min(free, key=lambda run: (abs(run - own_run), run))] = member
        reserved.update(np.flatnonzero(members[picks])[:1].tolist())
    return np.asarray(picks)
