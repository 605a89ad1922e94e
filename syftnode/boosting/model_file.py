"""A model as XGBoost's JSON. What XGBoost has no place for is in the attribute "syftnode", which has a version."""

import hashlib
import json
import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np

from syftnode.boosting.objectives import expected
from syftnode.boosting.predicting import check_forest
from syftnode.boosting.specs import BINARY, MULTICLASS, Forest, Outcome, Tree, Values
from syftnode.protocol.errors import AnalysisError, SerializationError, VersionError
from syftnode.stats.levels import Level

VERSION = 1
_XGBOOST = [3, 1, 0]  # the first release that keeps the names of levels, and a base score for each class
_NO_PARENT = 2**31 - 1


class Model(msgspec.Struct, frozen=True):
    target: str
    names: list[str]
    features: tuple[Values, ...]
    types: dict[str, str]
    """Of each column that the features read."""
    outcome: Outcome
    labels: list[Any]
    """Of the classes, as the user would write them."""

    @property
    def xgboost_names(self) -> list[str]:
        """XGBoost allows no brackets and no "<" in a name."""
        names = [re.sub(r"[\[\]<]", "_", each) for each in self.names]
        return names if len(set(names)) == len(names) else [f"{each}_{at}" for at, each in enumerate(names)]


class _About(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    target: str
    names: list[str]
    features: tuple[Values, ...]
    types: dict[str, str]
    classes: tuple[Level, ...]
    labels: list[Any]
    base: list[float]
    tally: tuple[int, int, int, int]
    history: list[dict[str, float | None]]
    test: dict[str, float | None]
    min_cell: int


def _tree_out(number: int, tree: Tree, features: int) -> dict[str, Any]:
    parents, split = [_NO_PARENT] * len(tree.left), [node for node, each in enumerate(tree.right_levels) if each]
    for node, left in enumerate(tree.left):
        if left > 0:
            parents[left] = parents[left + 1] = node
    sizes = [len(tree.right_levels[node]) for node in split]
    return {
        "id": number,
        "tree_param": {"num_deleted": "0", "num_feature": str(features), "num_nodes": str(len(parents))}
        | {"size_leaf_vector": "1"},
        "left_children": tree.left,
        "right_children": [each + (each > 0) for each in tree.left],
        "parents": parents,
        "split_indices": tree.feature,
        "split_conditions": tree.value,
        "split_type": [int(bool(each)) for each in tree.right_levels],
        "default_left": list(map(int, tree.gaps_left)),
        "categories": [level for each in tree.right_levels for level in each],
        "categories_nodes": split,
        "categories_segments": [0, *accumulate(sizes)][:-1],
        "categories_sizes": sizes,
        "base_weights": [value if left < 0 else 0.0 for left, value in zip(tree.left, tree.value, strict=True)],
        "loss_changes": tree.gain,
        "sum_hessian": tree.cover,
    }


def _tree_in(stored: dict[str, Any]) -> Tree:
    left, levels = stored["left_children"], [list[int]() for _ in stored["left_children"]]
    if stored["right_children"] != [each + (each > 0) for each in left]:
        raise ValueError("its nodes are in another order")
    for node, start, size in zip(
        *(stored[f"categories_{each}"] for each in ("nodes", "segments", "sizes")), strict=True
    ):
        levels[node] = stored["categories"][start : start + size]
    # XGBoost writes a threshold of its own for a split of levels, which has none.
    values = np.where(list(map(bool, levels)), 0, np.float32(stored["split_conditions"])).tolist()
    gaps_left = list(map(bool, stored["default_left"]))
    lists = left, stored["split_indices"], values, gaps_left, levels, stored["loss_changes"], stored["sum_hessian"]
    return msgspec.convert(dict(zip(Tree.__struct_fields__, lists, strict=True)), Tree)


def _levels_out(features: Sequence[Values]) -> dict[str, Any]:
    """By these XGBoost matches a DataFrame's categories, in whatever order it has them."""
    spelled = [[str(level).encode() for level in each.levels] for each in features]
    if not any(spelled) or not all(level.isascii() for each in spelled for level in each):
        # XGBoost 3.2 measures other labels wrongly. With no names, it goes by the categories' places.
        return {"enc": [], "feature_segments": [], "sorted_idx": []}
    return {
        "enc": [
            {"offsets": [0, *accumulate(map(len, each))] * bool(each), "values": list(b"".join(each))}
            for each in spelled
        ],
        "feature_segments": [0, *accumulate(map(len, spelled))],
        "sorted_idx": [at for each in spelled for at in sorted(range(len(each)), key=each.__getitem__)],
    }


def _digest(about: str, forest: Forest) -> str:
    """XGBoost keeps the attributes of a model that it trains further or cuts short, and they then describe another."""
    digest = hashlib.sha256(f"{about}{forest.objective}".encode())
    for tree in forest.trees:
        digest.update(json.dumps([tree.left, tree.feature, tree.gaps_left, tree.right_levels]).encode())
        digest.update(np.array(tree.value, "<f4").tobytes())
    return digest.hexdigest()


def dumped(model: Model) -> bytes:
    outcome, features = model.outcome, len(model.features)
    forest, width = outcome.forest, len(outcome.forest.base)
    facts: Any = forest.classes, model.labels, forest.base, outcome.tally, outcome.history, outcome.test
    about = _About(VERSION, model.target, model.names, model.features, model.types, *facts, outcome.min_cell)  # type: ignore[call-arg]
    base = expected(BINARY, np.array(forest.base)).tolist() if forest.objective == BINARY else forest.base
    classes = {"num_class": str(width * (forest.objective == MULTICLASS))}
    options = {"softmax_multiclass_param": classes} if width > 1 else {"reg_loss_param": {"scale_pos_weight": "1"}}
    trees = {
        "cats": _levels_out(model.features),
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(forest.trees))},
        "iteration_indptr": list(range(0, len(forest.trees) + 1, width)),
        "tree_info": [at % width for at in range(len(forest.trees))],
        "trees": [_tree_out(at, each, features) for at, each in enumerate(forest.trees)],
    }
    text = msgspec.json.encode(about).decode()
    learner = {
        "attributes": {"syftnode": text, "syftnode_sha256": _digest(text, forest)},
        "feature_names": model.xgboost_names,
        "feature_types": ["c" if each.levels else "float" for each in model.features],
        "gradient_booster": {"name": "gbtree", "model": trees},
        "learner_model_param": {
            "base_score": json.dumps(base, separators=(",", ":")),
            "boost_from_average": "0",
            "num_feature": str(features),
            "num_target": "1",
            **classes,
        },
        "objective": {"name": forest.objective, **options},
    }
    # XGBoost does not read the \\u escapes of JSON.
    return json.dumps({"learner": learner, "version": _XGBOOST}, ensure_ascii=False, separators=(",", ":")).encode()


def _with_nans(figures: dict[str, float | None]) -> dict[str, float]:
    return {name: np.nan if each is None else each for name, each in figures.items()}


def _model(learner: dict[str, Any]) -> Model:
    text = learner["attributes"]["syftnode"]
    if json.loads(text)["version"] > VERSION:
        raise VersionError("the model was saved by a later release of syftnode; upgrade this one")
    about = msgspec.json.decode(text, type=_About)
    trees = list(map(_tree_in, learner["gradient_booster"]["model"]["trees"]))
    forest = msgspec.convert(
        {"objective": learner["objective"]["name"], "classes": about.classes, "base": about.base, "trees": trees},
        Forest,
    )
    check_forest(forest, len(about.features))
    if learner["attributes"]["syftnode_sha256"] != _digest(text, forest):
        raise SerializationError("the model has been changed since save() wrote it; load it with xgboost")
    history, test = list(map(_with_nans, about.history)), _with_nans(about.test)
    outcome = Outcome(forest, list(about.tally), history, test, about.min_cell)
    return Model(about.target, about.names, about.features, about.types, outcome, about.labels)


def parsed(data: bytes) -> Model:
    try:
        learner = json.loads(data)["learner"]
        if "syftnode" in learner["attributes"]:
            return _model(learner)
    except (VersionError, SerializationError):
        raise
    except (ValueError, TypeError, LookupError, RecursionError, AnalysisError) as error:
        cause = f"{type(error).__name__}: {str(error)[:100]}"
        raise SerializationError(
            f"the file is not JSON as save() writes it ({cause}); save it again, or load it with xgboost"
        ) from None
    raise SerializationError("the file is a model of XGBoost's own, and not one from sy.boost; load it with xgboost")
