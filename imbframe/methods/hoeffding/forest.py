"""A fixed number of places for Hoeffding trees: their memory, their classes and their state."""

from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.methods.hoeffding.growth import train
from imbframe.methods.hoeffding.layout import DEPTH, NEVER, Rules, Trees, allocate
from imbframe.methods.hoeffding.scoring import assess, vote
from imbframe.methods.numerics.async_update import AsyncUpdate
from imbframe.methods.preprocessing.categories import Categories

CATEGORY_CODES = 32
MEMORY_BYTES = 128 << 20  # wide data and many classes get fewer leaves, to stay within this


class Forest:
    """Trees that learn the same rows, each from the time that it was planted."""

    def __init__(self, size: int, categorical: Bools, rules: Rules) -> None:
        self.categorical, self.rules = categorical, rules
        self._order = np.argsort(categorical, kind="stable")
        self.categories = Categories(int(categorical.sum()), CATEGORY_CODES)
        self._trees = AsyncUpdate(self._allocate(size, classes=1, leaves_in_use=0))

    @property
    def trees(self) -> Trees:
        return self._trees.get()

    @property
    def in_use(self) -> Bools:
        return self.trees.leaves > 0

    def depth(self, t: int) -> int:
        return int(self.trees.tallies[t, : self.trees.leaves[t], DEPTH].max())

    def add_tree(self, t: int) -> None:
        """Start an empty tree in place `t`."""
        self.trees.leaves[t], self.trees.totals[t] = 1, 0
        for array in self.trees[2:]:
            array[t, 0] = 0

    def remove_trees(self, places: Ints | Bools) -> None:
        self.trees.leaves[places] = 0

    def meet(self, X: Floats, classes: int) -> None:
        """Make room for the classes and categories of a chunk, before it is assessed."""
        if self.categorical.any():
            self.categories.learn(X[:, self.categorical])
        known = self.trees.totals.shape[1]
        if classes > known:
            self._move_in(self._used(), classes)
            self.trees.log_priors[:, :, known:] = NEVER

    def assess(self, X: Floats, y: Ints, class_weights: Floats) -> Floats:
        """Each tree's probabilities (trees, classes, rows) for rows that it is about to learn."""
        return assess(self.trees, self.rules.shrinkage, self._arrange(X), y, class_weights)

    def train(self, X: Floats, y: Ints, elapsed: int) -> None:
        rules = self.rules._replace(max_leaves=self.trees.counts.shape[1])
        self._trees.update(train, rules, self._arrange(X), y, elapsed)

    def vote(self, X: Floats, weights: Floats) -> Floats:
        return vote(self.trees, weights, self.rules.shrinkage, self._arrange(X))

    def get_state(self) -> dict[str, Any]:
        return {"trees": self._used(), "categories": self.categories.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.categories.set_state(state["categories"])
        self._move_in(state["trees"], state["trees"]["totals"].shape[1])
        self._check_indices()

    def _check_indices(self) -> None:
        """The kernels follow these without looking, and state may come from anywhere."""
        trees, number = self.trees, np.arange(self.trees.nodes.shape[1])
        feature, child, leaf = np.moveaxis(trees.nodes.astype(np.int64), 2, 0)
        leaves = trees.leaves[:, None]
        descends = (child == 0) | ((child > number) & (child + 1 < 2 * leaves - 1))
        sound = descends & (feature < len(self.categorical)) & (leaf < leaves)
        if not sound[_in_use(trees, "nodes")].all():
            raise ValueError("the state's trees point outside themselves")

    def _arrange(self, X: Floats) -> Floats:
        if not len(self.categories.values):
            return X
        arranged, numeric = X.take(self._order, axis=1), np.count_nonzero(~self.categorical)
        arranged[:, numeric:] = self.categories.codes(arranged[:, numeric:])
        return arranged

    def _allocate(self, size: int, classes: int, leaves_in_use: int) -> Trees:
        categorical = int(self.categorical.sum())
        numeric = len(self.categorical) - categorical
        leaf_bytes = 8 * classes * (8 * numeric + CATEGORY_CODES * categorical)
        affordable = min(self.rules.max_leaves, MEMORY_BYTES // (size * leaf_bytes))
        leaves = max(affordable, leaves_in_use, 2)
        return allocate(size, leaves, classes, numeric, categorical, CATEGORY_CODES)

    def _used(self) -> dict[str, Any]:
        """Copies of the arrays, with the nodes and leaves in use run together on one axis."""
        arrays = self.trees._asdict()
        return {name: array[_in_use(self.trees, name)] for name, array in arrays.items()}

    def _move_in(self, used: dict[str, Any], classes: int) -> None:
        self._trees = AsyncUpdate(
            self._allocate(len(used["leaves"]), classes, int(used["leaves"].max()))
        )
        for name, array in self.trees._asdict().items():
            known = tuple(slice(size) for size in used[name].shape[1:])
            array[(_in_use(self.trees, name), *known)] = used[name]


def _in_use(trees: Trees, name: str) -> Bools:
    if name in ("leaves", "totals"):
        return np.ones(len(trees.leaves), dtype=bool)
    sizes = 2 * trees.leaves - 1 if name in ("nodes", "bounds") else trees.leaves
    return np.arange(getattr(trees, name).shape[1]) < sizes[:, None]
