"""Forward passes for the two stock modules whose own code a trace cannot follow to what eager torch does."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from syftnode.ops import allowlist
from syftnode.plans.tracing import internals
from syftnode.protocol.messages import Operation


def replacement(module: Any, inference: bool) -> Callable[..., Any] | None:
    if inference and is_fusable(module):
        return functools.partial(_fused_encoder_layer, module)
    is_norm = isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d)
    if not is_norm or type(module).forward is not nn.BatchNorm1d.forward:
        return None
    averages_all = module.training and module.momentum is None and module.track_running_stats
    return functools.partial(_cumulative_batch_norm, module) if averages_all else None


def _cumulative_batch_norm(norm: Any, x: torch.Tensor) -> torch.Tensor:
    """BatchNorm with `momentum=None`, whose own code reads the count of batches into Python."""
    mean, variance = torch.zeros_like(norm.running_mean), torch.zeros_like(norm.running_var)
    result = nn.functional.batch_norm(x, mean, variance, norm.weight, norm.bias, True, 1.0, norm.eps)
    count = norm.num_batches_tracked.add_(1)
    norm.running_mean.add_((mean - norm.running_mean) / count)
    norm.running_var.add_((variance - norm.running_var) / count)
    return result


def is_fusable(layer: Any) -> bool:
    """Whether eager torch runs this module as one kernel when autograd is off. It never does so under a trace."""
    if type(layer) is not nn.TransformerEncoderLayer or type(layer.self_attn) is not nn.MultiheadAttention:
        return False
    attention = layer.self_attn
    return bool(
        torch.backends.mha.get_fastpath_enabled()
        and not any(each.training or internals.has_hooks(each) for each in layer.modules())
        and attention.batch_first
        and attention.in_proj_weight is not None
        and attention.in_proj_bias is not None
        and attention.num_heads % 2 == 0
        and layer.activation_relu_or_gelu
        and [type(layer.linear1), type(layer.linear2)] == [nn.Linear] * 2
        and [type(layer.norm1), type(layer.norm2)] == [nn.LayerNorm] * 2
        and layer.norm1.eps == layer.norm2.eps
    )


def is_fused(operation: Operation) -> bool:
    return operation.name == allowlist.describe(internals.encoder_layer).name


def _fused_encoder_layer(
    layer: Any, src: torch.Tensor, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool = False
) -> torch.Tensor:
    if src_mask is not None or src_key_padding_mask is not None or is_causal or src.dim() != 3:
        return type(layer).forward(layer, src, src_mask, src_key_padding_mask, is_causal)
    attention = layer.self_attn
    parts = (layer.norm1, layer.norm2, layer.linear1, layer.linear2)
    return internals.encoder_layer(
        src,
        attention.embed_dim,
        attention.num_heads,
        attention.in_proj_weight,
        attention.in_proj_bias,
        attention.out_proj.weight,
        attention.out_proj.bias,
        layer.activation_relu_or_gelu == 2,
        layer.norm_first,
        layer.norm1.eps,
        *[tensor for part in parts for tensor in (part.weight, part.bias)],
    )
