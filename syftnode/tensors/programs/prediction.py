"""Predicts the results of a plan's run on meta tensors, so that a call need not wait for its node."""

import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from syftnode.ops import allowlist, internals, traits
from syftnode.ops.allowlist import Operator
from syftnode.ops.layout import Layout
from syftnode.plans import Program, gradients
from syftnode.plans.internals import watching
from syftnode.plans.interpreter import PreparedRoute
from syftnode.serde.memory import row_major
from syftnode.serde.tensors import DTYPE_NAMES

_META = torch.device("meta")
_ENTRIES = 1024  # for each route; sequences of varying length need one for each length

# Drawing this many numbers here, to keep the generator in step, takes a millisecond or two. A run that draws more is
# long in any case, and drawing them twice would add a third to it where client and node share cores.
_LARGEST_REPLAY = 2**18


class Draw(NamedTuple):
    op: Operator
    layout: Layout
    args: Sequence[Any]
    kwargs: dict[str, Any]


class RunPrediction(NamedTuple):
    outputs: Sequence[Any]  # a Layout for each tensor, and any other value itself
    sources: Sequence[tuple[int, ...]]
    draws: Sequence[Draw] | None  # None if only the node can tell how far the generator moves

    def replay_draws(self) -> None:
        """Advance the local generator as the node's is about to be."""
        with internals.pristine():
            for op, layout, args, kwargs in self.draws or ():
                op.call(layout.empty("cpu"), *args, **kwargs)


_KNOWN: weakref.WeakKeyDictionary[PreparedRoute, dict[Hashable, RunPrediction | None]] = weakref.WeakKeyDictionary()


def row_major_layout(dtype: torch.dtype, sizes: Sequence[int]) -> Layout:
    """The layout in which a node keeps a plan's result, or a gradient, of this dtype and shape."""
    shape = tuple(sizes)
    return Layout((DTYPE_NAMES[dtype], shape, row_major(shape), 0, 0))


def predict_run(
    program: Program, route: PreparedRoute, tensors: Sequence[torch.Tensor], tracked: tuple[int, ...]
) -> RunPrediction | None:
    """For the inputs and state that `program.choose` accepted. None means that the outcome depends on values."""
    known = _KNOWN.setdefault(route, {})
    key = (tracked, *[tensor.shape for tensor in tensors[: len(program.inputs)]])
    if key not in known:
        if len(known) >= _ENTRIES:
            known.clear()
        known[key] = answer = _run_on_meta(program, route, tensors, tracked)
        return answer
    return known.get(key)


def _on_meta(op: Operator, args: list[Any], kwargs: dict[str, Any]) -> Any:
    def move(leaf: Any) -> Any:
        return leaf.to(_META) if isinstance(leaf, torch.Tensor) else _META if isinstance(leaf, torch.device) else leaf

    if "device" in list(op.places)[len(args) :]:
        kwargs = {**kwargs, "device": _META}
    args, kwargs = internals.tree_map(move, (args, kwargs))
    return op.call(*args, **kwargs)


def _run_on_meta(
    program: Program, route: PreparedRoute, tensors: Sequence[torch.Tensor], tracked: tuple[int, ...]
) -> RunPrediction | None:
    draws: list[Draw | None] = []

    def note(overload: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if (op := allowlist.describe(overload)).random:
            others = internals.tree_leaves((args[1:], kwargs))
            by_shape = op.packet in traits.DRAW_BY_SHAPE and not any(isinstance(x, torch.Tensor) for x in others)
            local = {name: value for name, value in kwargs.items() if name != "device"}
            draws.append(Draw(op, Layout.of(args[0]), args[1:], local) if by_shape else None)

    with internals.pristine(), torch.enable_grad():
        metas = [torch.empty(tensor.shape, dtype=tensor.dtype, device=_META) for tensor in tensors]
        for position in tracked:
            metas[position].requires_grad_()
        count = len(program.inputs)
        try:
            with watching(note if route.may_draw else None):
                outputs = program.run(route, metas[:count], metas[count:], _on_meta)
        except Exception:
            return None  # Either it needs values, or it is wrong, and then the node's error is the best one.
        sources = gradients.sources(outputs, metas)
    replayable = [draw for draw in draws if draw]
    can_replay = len(replayable) == len(draws) and sum(draw.layout.numel for draw in replayable) <= _LARGEST_REPLAY
    described = [
        row_major_layout(each.dtype, each.shape) if isinstance(each, torch.Tensor) else each for each in outputs
    ]
    return RunPrediction(described, sources, replayable if can_replay else None)
