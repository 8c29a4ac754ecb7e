"""How alike each item of one long list is to each of another, without comparing every pair in turn."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from flash_eval_pipeline.scorers.trees.nodes import Node

Place = tuple[Hashable, ...]


def best_pairs(gains: np.ndarray) -> dict[int, int]:
    """Row to column, one to one, for the greatest sum."""
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(gains, maximize=True)
    return dict(zip(rows.tolist(), columns.tolist(), strict=True))


def likeness(left: Sequence[Node], right: Sequence[Node]) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, the leaves that match and the leaf paths that they share.

    It is exact, except that the objects of an inner list are pooled. That can only make a pairing less
    than the best, never a score too high: the pairs that are chosen are then compared in full.
    """
    sides = [[list(_leaves(node, ())) for node in nodes] for nodes in (left, right)]
    values = [[[(at, leaf.key) for at, leaf in item if not leaf.tolerant] for item in side] for side in sides]
    matched = _in_common(*values)
    numbers: dict[Hashable, tuple[np.ndarray, np.ndarray]] = defaultdict(
        lambda: (np.full(len(left), np.nan), np.full(len(right), np.nan))
    )
    tolerances = {}
    for which, side in enumerate(sides):
        for index, item in enumerate(side):
            near = [(at, leaf) for at, leaf in item if leaf.tolerant and abs(leaf.value) < 1e300]
            for at, (_, leaf) in zip(_numbered([at for at, _ in near]), near, strict=True):
                numbers[at][which][index], tolerances[at] = leaf.value, float(leaf.tolerance or 0)
    for at, (first, second) in numbers.items():
        rows = np.flatnonzero(~np.isnan(first))
        # The slack keeps binary rounding from parting numbers that are exactly the tolerance apart.
        reach = tolerances[at] + 4 * np.spacing(np.abs(first[rows, None]) + tolerances[at])
        matched[rows] += np.abs(first[rows, None] - second) <= reach
    return matched, _in_common(*([[at for at, _ in item] for item in side] for side in sides))


def _leaves(node: Node, at: Place) -> Iterator[tuple[Place, Node]]:
    if node.fields:
        for name, inner in node.fields.items():
            if inner.fields or inner.items:
                yield from _leaves(inner, (*at, name))
            else:
                yield (*at, name), inner
    elif node.items:
        for inner in node.items:
            yield from _leaves(inner, (*at, None))
    else:
        yield at, node


def _numbered(marks: Sequence[Hashable]) -> Iterator[Hashable]:
    """Each mark with the count of its repeats so far, so that a repeat is matched only by a repeat."""
    seen: dict[Hashable, int] = {}
    for mark in marks:
        seen[mark] = count = seen.get(mark, 0) + 1
        yield mark, count


def _in_common(left: Sequence[Sequence[Hashable]], right: Sequence[Sequence[Hashable]]) -> np.ndarray:
    """How many marks each pair shares. Common marks go through a matrix product, and rare ones one by one."""
    holders: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for which, side in enumerate((left, right)):
        for index, marks in enumerate(side):
            for mark in _numbered(marks):
                holders[mark][which].append(index)
    counts = np.zeros((len(left), len(right)), np.float32)
    common = []
    for rows, columns in holders.values():
        if 400 * len(rows) * len(columns) > counts.size:
            common.append((rows, columns))
        elif len(rows) == len(columns) == 1:
            counts[rows[0], columns[0]] += 1
        elif rows and columns:
            counts[np.ix_(rows, columns)] += 1
    first, second = np.zeros((len(left), len(common)), np.float32), np.zeros((len(common), len(right)), np.float32)
    for index, (rows, columns) in enumerate(common):
        first[rows, index] = second[index, columns] = 1
    counts += first @ second
    return counts
