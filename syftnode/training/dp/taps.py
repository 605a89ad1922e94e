"""Takes the factors of a weight's gradient from the linear layers and embeddings that use it.

Such a call gets the weight detached, and a probe of zeros is added to its result. The probe's gradient is one factor,
and the call's input is the other. Any other use of the weight is left to autograd, so the parts add up to its gradient.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from syftnode.training.dp.gradients import Factors, Gradient
from syftnode.training.packing import Form

Tensor = torch.Tensor

_LINEAR = (functional.linear, torch.ops.aten.linear.default)
_ODD = ("max_norm", "scale_grad_by_freq")  # An embedding with either has another gradient.


class Tap(NamedTuple):
    """One call, on one row."""

    name: str
    is_lookup: bool
    given: Form
    result: Form


class Tapping(TorchFunctionMode):
    """Enter it before `NeverRaising`, so that it sees the calls that the stand-ins make, and only valid indices."""

    def __init__(self, weights: Mapping[str, Tensor], probes: Sequence[Tensor] | None = None) -> None:
        """Without `probes`, it only finds the calls."""
        super().__init__()
        self._names = {id(each): name for name, each in weights.items() if each.dim() == 2 and each.numel()}
        self._probes = probes
        self.taps: list[Tap] = []
        self.inputs: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        is_lookup = func is functional.embedding and kwargs["padding_idx"] is None and not any(kwargs[n] for n in _ODD)
        name = self._names.get(id(args[1])) if (is_lookup or func in _LINEAR) and len(args) > 1 else None
        if name is None or not args[0].numel():
            return func(*args, **kwargs)
        result = func(args[0], args[1].detach(), *args[2:], **kwargs)
        if not is_lookup and result.shape != (*args[0].shape[:-1], len(args[1])):  # A bias has broadcast it.
            return func(*args, **kwargs)
        self.taps.append(Tap(name, is_lookup, *(Form(tuple(each.shape), each.dtype) for each in (args[0], result))))
        self.inputs.append(args[0].detach().clone())  # Later code may write to it.
        if self._probes is None:
            return result + result.new_zeros((), requires_grad=True)
        return result + self._probes[len(self.taps) - 1]


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def gradients_of(
    shapes: Mapping[str, torch.Size],
    direct: Mapping[str, Tensor],
    taps: Sequence[Tap] = (),
    inputs: Sequence[Tensor] = (),
    probed: Sequence[Tensor] = (),
) -> list[Gradient]:
    """`direct` has the gradients that autograd found, and `probed` those of the probes. All have the rows first."""
    products: dict[str, list[Factors]] = {name: [] for name in shapes}
    lookups: dict[str, list[Factors]] = {name: [] for name in shapes}
    for tap, given, back in zip(taps, inputs, probed, strict=True):
        back = _widened(back).reshape(len(back), -1, back.shape[-1])
        if tap.is_lookup:
            lookups[tap.name].append(Factors(given.reshape(back.shape[:2]), back))
        else:
            products[tap.name].append(Factors(back, _widened(given).reshape(*back.shape[:2], -1)))
    flats = {name: _widened(each).reshape(len(each), -1) for name, each in direct.items()}
    return [
        Gradient(shape, flats.get(name), Factors.joined(products[name]), Factors.joined(lookups[name]))
        for name, shape in shapes.items()
    ]
