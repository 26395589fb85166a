"""Hierarchical sampling (Dasgupta and Hsu, 2008), for two classes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import sqrt

import numpy as np
from scipy.cluster.hierarchy import ward

from sparseharmonic.app.benchmarks.quire2010.training_set import TrainingSet


@dataclass(eq=False)
class _Node:
    size: int
    children: tuple[_Node, ...] = ()
    row: int = -1
    counts: list[int] = field(default_factory=lambda: [0, 0])
    best: int | None = None
    split: bool = False

    def __post_init__(self) -> None:
        #: An upper bound on the mistakes made by labelling all of the node's points from its labels.
        self.cost = float(self.size)

    @property
    def unlabeled_count(self) -> int:
        return self.size - sum(self.counts)

    def add_label(self, label: int) -> None:
        """Count a label, once the children have."""
        self.counts[label] += 1
        low, high = zip(self._compute_bounds(0), self._compute_bounds(1), strict=True)
        admissible = [c for c in (0, 1) if self.size - low[c] < 2 * (self.size - high[1 - c])]
        if admissible:
            self.best = max(admissible, key=self.counts.__getitem__)
        if self.best is not None:
            own, parts = self.size - low[self.best], sum(child.cost for child in self.children)
            self.split = bool(self.children) and parts < own
            self.cost = parts if self.split else own

    def _compute_bounds(self, label: int) -> tuple[float, float]:
        """Return confidence limits on how many of the node's points have this label."""
        seen, ours = sum(self.counts), self.counts[label]
        share, unseen = ours / seen, 1 - seen / self.size
        slack = unseen / seen + sqrt(unseen * share * (1 - share) / seen)
        return max(ours, self.size * (share - slack)), min(
            ours + self.unlabeled_count, self.size * (share + slack)
        )


def select_by_cluster(pool: TrainingSet, count: int) -> list[int]:
    """Sample from the subtrees of Ward's tree by their possible mistakes, and split the impure ones."""
    rng = np.random.default_rng([pool.seed, 2])
    nodes = [_Node(1, row=row) for row in range(len(pool.y))]
    for left, right, _, size in ward(pool.X).astype(int).tolist():
        nodes.append(_Node(size, (nodes[left], nodes[right])))
    pruning, rows = nodes[-1:], []
    for _ in range(count):
        pruning = [node for node in pruning if node.unlabeled_count]
        costs = np.array([node.cost for node in pruning])
        path = [pruning.pop(rng.choice(len(costs), p=costs / costs.sum()))]
        while path[-1].children:
            left, right = path[-1].children
            path.append(left if rng.random() * path[-1].unlabeled_count < left.unlabeled_count else right)
        rows.append(path[-1].row)
        for node in reversed(path):
            node.add_label(int(pool.y[rows[-1]]))
        pruning.extend(_iterate_pruning(path[0]))
    return rows


def _iterate_pruning(root: _Node) -> Iterator[_Node]:
    stack = [root]
    while stack:
        node = stack.pop()
        if node.split:
            stack.extend(node.children)
        else:
            yield node
