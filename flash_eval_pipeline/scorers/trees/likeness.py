"""How alike each item of one long list is to each of another, without comparing every pair in turn."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from flash_eval_pipeline.scorers.trees.nodes import Node

Leaves = list[tuple[str, Node]]  # an item's, each with its place in the item


def best_pairs(gains: np.ndarray) -> dict[int, int]:
    """Row to column, one to one, for the greatest sum."""
    favourites = gains.argmax(axis=1).tolist()
    if len(set(favourites)) == len(favourites):
        return dict(enumerate(favourites))
    from scipy.optimize import linear_sum_assignment

    if gains.shape[0] == gains.shape[1]:  # every column is taken, so this changes no choice, and shortens the search
        gains = gains - gains.max(axis=0)
    rows, columns = linear_sum_assignment(gains, maximize=True)
    return dict(zip(rows.tolist(), columns.tolist(), strict=True))


def likeness(left: Sequence[Node], right: Sequence[Node]) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, the leaves that match and the leaf paths that they share.

    The objects of an inner list are pooled. That can make a pairing less than the best, but never a score
    too high: the pairs that are chosen are then compared in full.
    """
    sides = [[_leaves(node, "", []) for node in nodes] for nodes in (left, right)]
    values = ([[at + leaf.key for at, leaf in item if not leaf.tolerant] for item in side] for side in sides)
    matched = _in_common(*values)
    for rows, near in _within_tolerance(sides):
        matched[rows] += near
    # Most items have one of a few shapes, so shapes are compared and not items.
    shapes: dict[tuple[str, ...], int] = {}
    first, second = ([shapes.setdefault(tuple([at for at, _ in item]), len(shapes)) for item in side] for side in sides)
    known = list(shapes)
    (rows, row_of), (columns, column_of) = (np.unique(side, return_inverse=True) for side in (first, second))
    shared = _in_common([known[shape] for shape in rows], [known[shape] for shape in columns])
    return matched, shared[row_of][:, column_of]


def _leaves(node: Node, at: str, found: Leaves) -> Leaves:
    if node.fields:
        for name, inner in node.fields.items():
            _leaves(inner, f"{at}{name}\0", found)
    elif node.items:
        for inner in node.items:
            _leaves(inner, f"{at}*\0", found)
    else:
        found.append((at, node))
    return found


def _within_tolerance(sides: Sequence[Sequence[Leaves]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each place with a tolerance, the rows that have a number there, and which columns are near each."""
    numbers: dict[str, list[np.ndarray]] = defaultdict(lambda: [np.full(len(side), np.nan) for side in sides])
    tolerances = {}
    for which, side in enumerate(sides):
        for index, item in enumerate(side):
            if near := [(at, leaf) for at, leaf in item if leaf.tolerant and abs(leaf.value) < 1e300]:
                for at, (_, leaf) in zip(_numbered([at for at, _ in near]), near, strict=True):
                    numbers[at][which][index], tolerances[at] = leaf.value, leaf.tolerance or 0
    for at, (first, second) in numbers.items():
        rows = np.flatnonzero(~np.isnan(first))
        ours, tolerance = first[rows, None], float(tolerances[at])
        # The slack keeps binary rounding from parting numbers that are exactly the tolerance apart.
        reach = tolerance + 4 * np.spacing(np.abs(ours) + tolerance)
        yield rows, (second >= ours - reach) & (second <= ours + reach)


def _numbered(marks: Sequence[str]) -> Sequence[str]:
    """With each repeat made a mark of its own, so that it is matched only by a repeat."""
    if len(set(marks)) == len(marks):
        return marks
    seen: Counter[str] = Counter()
    numbered = []
    for mark in marks:
        numbered.append(f"{mark}\1{seen[mark]}" if mark in seen else mark)
        seen[mark] += 1
    return numbered


def _in_common(left: Sequence[Sequence[str]], right: Sequence[Sequence[str]]) -> np.ndarray:
    """How many marks each pair shares. Common marks go through a matrix product, and rare ones one by one."""
    holders: tuple[dict[str, list[int]], ...] = (defaultdict(list), defaultdict(list))
    for side, holding in zip((left, right), holders, strict=True):
        for index, marks in enumerate(side):
            for mark in _numbered(marks):
                holding[mark].append(index)
    counts = np.zeros((len(left), len(right)), np.float32)
    common = []
    for mark in holders[0].keys() & holders[1].keys():
        rows, columns = holders[0][mark], holders[1][mark]
        if len(rows) == len(columns) == 1:
            counts[rows[0], columns[0]] += 1
        elif 400 * len(rows) * len(columns) > counts.size:
            common.append((rows, columns))
        else:
            counts[np.ix_(rows, columns)] += 1
    first, second = np.zeros((len(left), len(common)), np.float32), np.zeros((len(common), len(right)), np.float32)
    for index, (rows, columns) in enumerate(common):
        first[rows, index] = second[index, columns] = 1
    counts += first @ second
    return counts
