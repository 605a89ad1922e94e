"""Integers become torch's default dtype when they meet a float. A node's is float32, whatever its client's is."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from syftnode.ops import internals, traits
from syftnode.ops.allowlist import Operator
from syftnode.ops.layout import Layout
from syftnode.protocol.errors import OperatorNotAllowedError


def _is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def integers_to_promote(
    op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any], layout_of: Callable[[torch.Tensor], Layout]
) -> list[torch.Tensor]:
    """The inputs that this call would turn into the default dtype. Cast first, they give the same on any node."""
    options = {name: value for name, value in kwargs.items() if name not in op.outs}
    leaves = internals.tree_leaves((args, options))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if op.views or any(isinstance(leaf, torch.dtype) for leaf in leaves) or any(_is_inexact(t.dtype) for t in tensors):
        return []
    if op.packet.removesuffix("_") in traits.COMPARISONS:
        if not any(isinstance(leaf, float | complex) for leaf in leaves):
            return []
        if op.packet.endswith("_"):
            raise OperatorNotAllowedError(
                f"{op} would compare in float32, which is not your default dtype; use the form that is not in place"
            )
        return tensors
    try:
        with internals.pristine():
            stand_ins = internals.tree_map_only(torch.Tensor, lambda t: layout_of(t).empty("meta"), (args, options))
            results = internals.tree_leaves(op.overload.overloadpacket(*stand_ins[0], **stand_ins[1]))
    except Exception:
        return []
    return tensors if any(isinstance(each, torch.Tensor) and _is_inexact(each.dtype) for each in results) else []
