"""A forest's scores for local rows."""

from collections.abc import Sequence

import numpy as np

from syftnode.boosting.specs import Forest, Tree


def _add(tree: Tree, inputs: Sequence[np.ndarray], scores: np.ndarray) -> None:
    waiting = [(0, np.arange(len(scores)))]
    while waiting:
        node, rows = waiting.pop()
        if (left := tree.left[node]) < 0:
            scores[rows] += tree.value[node]
        elif len(rows):
            values, levels = inputs[tree.feature[node]][rows], tree.right_levels[node]
            goes_left = ~np.isin(values, levels) if levels else values < np.float32(tree.value[node])
            goes_left[np.isnan(values)] = tree.gaps_left[node]
            waiting += [(left, rows[goes_left]), (left + 1, rows[~goes_left])]


def scores_of(forest: Forest, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """For each tree of a round, and each row. `inputs` has each feature's, as `bins.inputs_of` gives them."""
    scores = np.repeat(np.array(forest.base)[:, None], len(inputs[0]), 1)
    for at, tree in enumerate(forest.trees):
        _add(tree, inputs, scores[at % len(scores)])
    return scores


def check_forest(forest: Forest, features: int) -> None:
    """Raises ValueError unless every row reaches a leaf in every tree."""
    if not forest.base or len(forest.trees) % len(forest.base):
        raise ValueError("its trees do not make whole rounds")
    for tree in forest.trees:
        lists = tree.left, tree.feature, tree.value, tree.gaps_left, tree.right_levels, tree.gain, tree.cover
        size = len(tree.left)
        if not size or any(len(each) != size for each in lists) or not np.isfinite(tree.value).all():
            raise ValueError("a tree's nodes are not all there")
        for node, (left, feature) in enumerate(zip(tree.left, tree.feature, strict=True)):
            if not (left == -1 or node < left < size - 1) or not 0 <= feature < features:
                raise ValueError("a tree names a node or a feature that it does not have")
