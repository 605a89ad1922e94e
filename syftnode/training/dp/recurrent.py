"""torch's recurrent layers, in linear layers and activations. Each function takes the arguments of its operator.

torch's own kernels take the weights' and states' shapes on trust, and `vmap` has no rule for them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.functional import dropout, linear

Tensor = torch.Tensor
States = Sequence[Tensor]  # the hidden state and, for an LSTM, its cell
Gates = Callable[[Tensor, Tensor, States], States]
"""The next states, from the projections of the input and of the hidden state, and from the present states."""


def _lstm(fresh: Tensor, kept: Tensor, states: States) -> States:
    admit, forget, candidate, emit = (fresh + kept).chunk(4, -1)
    cell = forget.sigmoid() * states[1] + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell


def _gru(fresh: Tensor, kept: Tensor, states: States) -> States:
    (reset, update, new), (kept_reset, kept_update, kept_new) = fresh.chunk(3, -1), kept.chunk(3, -1)
    candidate = (new + (reset + kept_reset).sigmoid() * kept_new).tanh()
    return (candidate + (update + kept_update).sigmoid() * (states[0] - candidate),)


def _plain(activation: Callable[[Tensor], Tensor]) -> Gates:
    return lambda fresh, kept, states: (activation(fresh + kept),)


def _cell(
    gates: Gates, x: Tensor, /, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None
) -> Tensor | tuple[Tensor, ...]:
    states = (hx,) if isinstance(hx, Tensor) else hx
    states = gates(linear(x, w_ih, b_ih), linear(states[0], w_hh, b_hh), states)
    return states[0] if isinstance(hx, Tensor) else tuple(states)


def _direction(
    gates: Gates, x: Tensor, states: States, weights: Sequence[Tensor], has_biases: bool, order: int
) -> tuple[Tensor, States]:
    """One direction of one layer, with time first."""
    w_ih, w_hh, *rest = weights
    b_ih, b_hh, *projection = rest if has_biases else (None, None, *rest)
    outputs = []
    for fresh in linear(x, w_ih, b_ih).unbind()[::order]:
        states = gates(fresh, linear(states[0], w_hh, b_hh), states)
        for weight in projection:
            states = linear(states[0], weight), *states[1:]  # type: ignore[arg-type]
        outputs.append(states[0])
    return torch.stack(outputs[::order]), states


def _layers(
    gates: Gates,
    x: Tensor,
    /,
    hx: Any,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    p: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    orders = (1, -1) if bidirectional else (1,)
    starts = list(zip(*(each.unbind() for each in ((hx,) if isinstance(hx, Tensor) else hx)), strict=True))
    size, left = divmod(len(params), len(starts))
    if left or len(starts) != num_layers * len(orders):
        raise ValueError("a recurrent layer's weights and states do not match its number of layers")
    x, ends = x.transpose(0, 1) if batch_first else x, []
    for layer in range(num_layers):
        x, outputs = dropout(x, p, train) if layer else x, []
        for at, order in enumerate(orders, layer * len(orders)):
            output, end = _direction(gates, x, starts[at], params[at * size : (at + 1) * size], has_biases, order)
            outputs.append(output)
            ends.append(end)
        x = torch.cat(outputs, -1)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*ends, strict=True))


_GATES = {"lstm": _lstm, "gru": _gru, "rnn_tanh": _plain(torch.tanh), "rnn_relu": _plain(torch.relu)}
LAYERS: dict[str, Callable[..., Any]] = {name: partial(_layers, gates) for name, gates in _GATES.items()}
CELLS: dict[str, Callable[..., Any]] = {f"{name}_cell": partial(_cell, gates) for name, gates in _GATES.items()}
