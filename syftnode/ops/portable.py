"""What a client's CPU-only kernels compute, in operators that every device has.

A client chooses its kernels as if for a CPU. Each function here takes the arguments of the operator that it stands for.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

Tensor = torch.Tensor


def _gradients(function: Callable[..., Any], inputs: Sequence[Tensor], grads: Sequence[Tensor | None]) -> list[Tensor]:
    """Runs the forward pass again, since what the CPU's kernel would have saved means nothing here."""
    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        outputs = function(*leaves)[: len(grads)]
    weights = [torch.zeros_like(each) if grad is None else grad for each, grad in zip(outputs, grads, strict=True)]
    return list(torch.autograd.grad(outputs, leaves, weights, materialize_grads=True))


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    if dropout_p:
        raise RuntimeError("this attention kernel supports no dropout")
    wide = torch.promote_types(query.dtype, torch.float32)
    key, value = (each.to(wide).repeat_interleave(query.shape[1] // each.shape[1], 1) for each in (key, value))
    scores = query.to(wide) @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    if attn_mask is not None:
        scores = scores + attn_mask
    # A row that is masked entirely gives zeros.
    output = torch.ops.aten._safe_softmax(scores, -1) @ value
    normaliser = scores.detach().logsumexp(-1)
    return output.to(query.dtype), normaliser.masked_fill(normaliser.isneginf(), 0)


def _attention_backward(grad: Tensor, *args: Any, **options: Any) -> tuple[Tensor, ...]:
    forward = functools.partial(_attention, dropout_p=args[5], is_causal=args[6], **options)
    return tuple(_gradients(forward, args[:3], [grad]))


def _lstm(tensors: Sequence[Tensor], reverse: bool, has_biases: bool) -> tuple[Tensor, Tensor, Tensor]:
    """One direction of one layer, with time first."""
    sequence, input_weight, hidden_weight, input_bias, hidden_bias, hidden, cell = tensors
    biases = (input_bias, hidden_bias) if has_biases else ()
    outputs = []
    for step in sequence.unbind()[:: -1 if reverse else 1]:
        hidden, cell = torch.lstm_cell(step, (hidden, cell), input_weight, hidden_weight, *biases)
        outputs.append(hidden)
    return torch.stack(outputs[:: -1 if reverse else 1]), hidden, cell


def _lstm_layer(*args: Any) -> tuple[Tensor, ...]:
    reverse, has_biases = args[7], args[12]
    return (*_lstm(args[:7], reverse, has_biases), args[0].new_empty(0, dtype=torch.uint8))


def _lstm_layer_backward(*args: Any) -> tuple[Tensor, ...]:
    grads, reverse, has_biases = args[10:13], args[13], args[17]
    return tuple(_gradients(lambda *tensors: _lstm(tensors, reverse, has_biases), args[:7], grads))


def _log_sigmoid(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Only a CPU's kernel fills the second result, and the client counts on its shape."""
    return torch.nn.functional.logsigmoid(tensor), tensor.abs().neg().exp()


PORTABLE: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
    "mkldnn_rnn_layer": _lstm_layer,
    "mkldnn_rnn_layer_backward": _lstm_layer_backward,
    "log_sigmoid_forward": _log_sigmoid,
}
