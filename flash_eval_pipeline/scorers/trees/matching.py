"""Matching two JSON values: the leaves that agree, over the leaf paths of either."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from flash_eval_pipeline.core.record import exact
from flash_eval_pipeline.core.text import storable
from flash_eval_pipeline.scorers.comparison import Difference
from flash_eval_pipeline.scorers.trees.likeness import best_pairs, likeness
from flash_eval_pipeline.scorers.trees.nodes import Node

_MOST_COMPARED = 10_000  # pairs of leaves; longer lists are paired by an index of their values
_EXAMPLES = 5  # kept for each path
_SHOWN_CHARS = 300


@dataclass(slots=True)
class TreeMatch:
    """The running count of one comparison."""

    worth: float  # of a shared path against a matching value, when items are paired
    matched: int = 0
    paths: int = 0
    unequal: list[tuple[Node | None, Node | None]] = field(default_factory=list)
    had_choice: bool = False  # another `worth` might pair items differently
    is_long: bool = False  # too long to pair a second time

    @property
    def score(self) -> Fraction:
        return Fraction(self.matched, self.paths) if self.paths else Fraction(1)

    def add(self, one: Node | None, other: Node | None) -> None:
        if one is None or other is None:
            self._add_lone(one, other)
        elif one.key == other.key or _within_tolerance(one, other):
            self.matched += one.leaves
            self.paths += one.leaves
        elif one.fields is not None and other.fields is not None:
            for name in one.fields | other.fields:
                self.add(one.fields.get(name), other.fields.get(name))
        elif one.items and other.items:
            self._add_items(one.items, other.items)
        else:
            holders = [node for node in (one, other) if node.fields or node.items]
            same_place = not holders or (isinstance(one.value, list) and isinstance(other.value, list))
            self.paths += one.leaves + other.leaves - (same_place and len(holders) < 2)
            self.unequal.append((one, other))

    def _add_lone(self, one: Node | None, other: Node | None) -> None:
        if (node := one or other) is None:
            return
        for inner in node.fields.values() if node.fields else node.items or ():
            if node.items or isinstance(node.value, list):
                self._add_whole(one and inner, other and inner)
            else:
                self._add_lone(one and inner, other and inner)
        if not (node.fields or node.items):
            self._add_whole(one, other)

    def _add_whole(self, one: Node | None, other: Node | None) -> None:
        self.paths += sum(node.leaves for node in (one, other) if node)
        self.unequal.append((one, other))

    def _add_items(self, left: list[Node], right: list[Node]) -> None:
        # Within a tolerance, pairing equal numbers first could leave two near ones without a partner.
        equal = Counter(node.key for node in left if not node.tolerant) & Counter(node.key for node in right)
        rest = _without(left, equal.copy()), _without(right, equal)
        agreed = sum(node.leaves for node in left) - sum(node.leaves for node in rest[0])
        self.matched += agreed
        self.paths += agreed
        left, right = rest
        pairs = self._pairs(left, right)
        for row, column in pairs.items():
            self.add(left[row], right[column])
        for row in sorted(set(range(len(left))) - pairs.keys()):
            self._add_whole(left[row], None)
        for column in sorted(set(range(len(right))) - set(pairs.values())):
            self._add_whole(None, right[column])

    def _pairs(self, left: list[Node], right: list[Node]) -> dict[int, int]:
        plain = not any(node.fields or node.items or node.tolerant for node in (*left, *right))
        if plain or len(left) * len(right) <= 1:
            return {place: place for place in range(min(len(left), len(right)))}
        if sum(node.leaves for node in left) * sum(node.leaves for node in right) > _MOST_COMPARED:
            matched, shared = likeness(left, right)
            self.is_long = True
        else:
            matched, shared = np.moveaxis(np.array([[self._trial(a, b) for b in right] for a in left]), 2, 0)
        self.had_choice |= bool(shared.min() < shared.max())
        return best_pairs(matched + self.worth * shared)

    def _trial(self, one: Node, other: Node) -> tuple[int, int]:
        """The values and the paths that these two would share."""
        trial = TreeMatch(self.worth)
        trial.add(one, other)
        self.had_choice |= trial.had_choice
        return trial.matched, one.leaves + other.leaves - trial.paths

    def differences(self) -> list[Difference]:
        """Every path that differs, with the first few examples of each."""
        by_path = defaultdict(list)
        for one, other in self.unequal:
            by_path[next(node.path for node in (one, other) if node)].append((one, other))
        return [
            Difference(storable(path[:_SHOWN_CHARS]) or "(the whole answer)", _shown(one), _shown(other))
            for path in sorted(by_path)
            for one, other in by_path[path][:_EXAMPLES]
        ]


def best_match(one: Node | None, other: Node | None) -> TreeMatch:
    """The score is a ratio, so the best pairing depends on it: each round pairs by the last one's score."""
    best = TreeMatch(worth=0.5)
    best.add(one, other)
    while best.had_choice and not best.is_long and best.worth != float(best.score):
        again = TreeMatch(worth=float(best.score))
        again.add(one, other)
        if again.score <= best.score:
            break
        best = again
    return best


def _without(nodes: list[Node], taken: Counter[str]) -> list[Node]:
    left = []
    for node in nodes:
        if taken[node.key]:
            taken[node.key] -= 1
        else:
            left.append(node)
    return left


def _within_tolerance(one: Node, other: Node) -> bool:
    if one.tolerance is None or other.tolerance is None:
        return False
    return abs(exact(one.value) - exact(other.value)) <= exact(one.tolerance)


def _shown(node: Node | None) -> str | None:
    if node is None:
        return None
    text = storable(json.dumps(node.value, ensure_ascii=False))
    return text if len(text) <= _SHOWN_CHARS else text[: _SHOWN_CHARS - 1] + "…"
