"""What the tree learners share: empty trees, the samples that they grow on, and their state."""

from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.preprocessing.categories import Categories
from imbframe.methods.trees.kernels import NODE, Codes, Sample, Trees, bin_edges, bin_rows

GAIN_RETENTION = 0.97  # of the features' gains, for each 32nd of the trees that is regrown
_MOST_NODES = 127


def empty_trees(count: int, max_depth: int, features: int) -> Trees:
    shape = count, min(2 ** (max_depth + 1) - 1, _MOST_NODES)
    nodes, shapes = np.zeros(shape, dtype=NODE), np.zeros((count, 2), dtype=np.int64)
    return Trees(nodes, shapes, values=np.zeros((*shape, 0)), gains=np.zeros(features))


def codes_of(X: Any, categorical: Bools, categories: Categories) -> Codes:
    """`Sample.codes`."""
    codes: Codes = (X == X).view(np.uint8)
    if len(categories.values):
        codes[:, categorical] = categories.codes(X[:, categorical].astype(np.float64, copy=False))
    return codes


def make_sample(
    rows: Chunk,
    codes: Codes,
    categorical: Bools,
    priors: Floats,
    measures: Floats,
    edge_rows: int,
    rng: np.random.Generator,
) -> Sample:
    """The rows, binned by the quantiles of so many, which are drawn in proportion to `measures`."""
    marks, running = (np.arange(edge_rows) + rng.random()) / edge_rows, np.cumsum(measures)
    drawn = np.searchsorted(running[:-1], marks * running[-1])
    edges = bin_edges(np.sort(rows.X[drawn].T.copy(), axis=1), rng.random())
    bins = bin_rows(rows.X, codes, categorical, edges)
    return Sample(rows.X, codes, bins, edges, categorical, rows.y, rows.weights, priors)


def feature_pool(gains: Floats) -> Ints:
    """A multiset of features to draw from: a third uniform, the rest in proportion to gains."""
    shares = 1 / len(gains) + 2 * gains / (gains.sum() + 1e-12)
    return np.repeat(np.arange(len(gains)), np.rint(shares * 4 * len(gains)).astype(np.int64))


def trees_state(trees: Trees) -> dict[str, Any]:
    nodes, *arrays = trees
    fields = {field: nodes[field].copy() for field in NODE.names or ()}
    return {"nodes": fields, "trees": [array.copy() for array in arrays]}


def restore_trees(state: dict[str, Any], empty: Trees) -> Trees:
    """Those of `trees_state`, which must fit `empty`, since the kernels check no index."""
    nodes = empty.nodes
    if state["nodes"]["child"].shape != nodes.shape:
        raise ValueError("the state is of another n_estimators or max_depth")
    for field, values in state["nodes"].items():
        nodes[field] = values
    splits = (nodes["mask"] > 0) | (nodes["threshold"] < np.inf)
    last_child = nodes["child"].astype(np.int64) + splits
    if last_child.max() >= nodes.shape[1] or nodes["feature"].max() >= len(empty.gains):
        raise ValueError("the state's trees point outside themselves")
    return Trees(nodes, *(array.copy() for array in state["trees"]))
