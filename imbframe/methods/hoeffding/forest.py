"""A fixed number of slots for Hoeffding trees, with their memory and their state."""

from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.hoeffding.growth import train
from imbframe.methods.hoeffding.layout import DEPTH, NEVER, GrowthRules, Trees, allocate
from imbframe.methods.hoeffding.scoring import validate, vote
from imbframe.methods.numerics.async_update import AsyncUpdate
from imbframe.methods.preprocessing.categories import Categories

CATEGORY_CODES = 32
MEMORY_BYTES = 128 << 20  # wide data and many classes get fewer leaves, to stay within this


class Forest:
    """Trees that learn the same rows, each from the time that it was added."""

    def __init__(self, size: int, categorical: Bools, rules: GrowthRules) -> None:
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
        """Start an empty tree in slot `t`."""
        self.trees.leaves[t], self.trees.totals[t] = 1, 0
        for array in self.trees[2:]:
            array[t, 0] = 0

    def remove_trees(self, slots: Ints | Bools) -> None:
        self.trees.leaves[slots] = 0

    def prepare(self, X: Floats, classes: int) -> None:
        """Make room for the classes and categories of a chunk, before it is validated."""
        if self.categorical.any():
            self.categories.learn(X[:, self.categorical])
        known = self.trees.totals.shape[1]
        if classes > known:
            self._load(self._compacted(), classes)
            self.trees.log_priors[:, :, known:] = NEVER

    def validate(self, X: Floats, y: Ints, weights: Floats) -> Floats:
        """Each tree's probabilities (trees, classes, rows) for rows that it is about to learn."""
        return validate(self.trees, self.rules.shrinkage, self._arrange(X), y, weights)

    def train(self, chunk: Chunk, elapsed: int) -> None:
        """Let every tree learn a chunk, which is a sample of `elapsed` rows of the stream."""
        rules = self.rules._replace(max_leaves=self.trees.counts.shape[1])
        self._trees.update(train, rules, self._arrange(chunk.X), chunk.y, chunk.weights, elapsed)

    def vote(self, X: Floats, weights: Floats) -> Floats:
        return vote(self.trees, weights, self.rules.shrinkage, self._arrange(X))

    def get_state(self) -> dict[str, Any]:
        return {"trees": self._compacted(), "categories": self.categories.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.categories.set_state(state["categories"])
        self._load(state["trees"], state["trees"]["totals"].shape[1])
        self._check_indices()

    def _check_indices(self) -> None:
        """The kernels do not check these indices, and state may come from anywhere."""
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

    def _compacted(self) -> dict[str, Any]:
        """Copies of the arrays, with the nodes and leaves in use run together on one axis."""
        arrays = self.trees._asdict()
        return {name: array[_in_use(self.trees, name)] for name, array in arrays.items()}

    def _load(self, used: dict[str, Any], classes: int) -> None:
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
