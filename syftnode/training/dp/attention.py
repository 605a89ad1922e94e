"""Attention, in matrix products and a softmax. Each function takes the arguments of its operator.

torch's fused kernels take some lengths on trust, and skip work where a mask hides everything.
"""

from typing import Any

import torch
from torch.nn import functional

from syftnode.ops import internals

Tensor = torch.Tensor


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    /,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """A query that may see no key gives zeros, as it does in torch's other kernels."""
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -torch.inf).to(query.dtype)
    if attn_mask is not None and is_causal:  # Only the fused kernel takes both.
        attn_mask = attn_mask + query.new_full((query.shape[-2], key.shape[-2]), -torch.inf).triu(1)
    given = query, key, value, attn_mask, dropout_p, is_causal and attn_mask is None
    return internals.plain_attention(*given, scale=scale, enable_gqa=enable_gqa)[0]


def encoder_layer(x: Tensor, width: int, heads: int, /, *args: Any) -> Tensor:
    """The fused `nn.TransformerEncoderLayer` of a plan's route for inference, which has no mask."""
    qkv, qkv_bias, out, out_bias, use_gelu, norm_first, eps, *rest = args
    norm_1, norm_bias_1, norm_2, norm_bias_2, up, up_bias, down, down_bias = rest

    def attend(x: Tensor) -> Tensor:
        parts = (
            part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in functional.linear(x, qkv, qkv_bias).chunk(3, -1)
        )
        return functional.linear(attention(*parts).transpose(1, 2).flatten(2), out, out_bias)

    def feed(x: Tensor) -> Tensor:
        hidden = functional.linear(x, up, up_bias)
        return functional.linear(functional.gelu(hidden) if use_gelu else hidden.relu(), down, down_bias)

    for block, *norm in ((attend, norm_1, norm_bias_1, eps), (feed, norm_2, norm_bias_2, eps)):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), *norm))
        else:
            x = functional.layer_norm(x + block(x), (width,), *norm)
    return x
