"""Stands in for the nested tensor that `nn.TransformerEncoder` makes of a padded batch when it only evaluates.

A node holds dense tensors, so the padding stays, masked, and becomes zeros at the end, as it does locally.
"""

from collections.abc import Sequence
from typing import Any

import torch

from syftnode.ops.allowlist import Operator
from syftnode.protocol.errors import OperatorNotAllowedError
from syftnode.tensors.layer import TensorLayer

_KEY_PADDING = 1  # torch's number for this kind of mask
_LAYER_ARGUMENTS = 18  # those before the mask


class PaddedBatch(TensorLayer):
    contents = ("child", "padding")
    padding: torch.Tensor
    is_nested = True

    @classmethod
    def of(cls, batch: torch.Tensor, present: torch.Tensor, check: bool = True) -> "PaddedBatch":
        padded = cls.like(batch)
        padded.child, padded.padding = batch, present.logical_not()
        return padded

    @classmethod
    def apply(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        batch = args[0]
        if op.name == "_transformer_encoder_layer_fwd":
            return batch.with_child(op.overload(batch.child, *args[1:_LAYER_ARGUMENTS], batch.padding, _KEY_PADDING))
        if op.name == "to_padded_tensor":
            return batch.child.masked_fill(batch.padding.unsqueeze(-1), args[1])
        raise OperatorNotAllowedError(
            f"{op} cannot run on a nested tensor on a node; build the TransformerEncoder with "
            "enable_nested_tensor=False, or set its use_nested_tensor to False"
        )
