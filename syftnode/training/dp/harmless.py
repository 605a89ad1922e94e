"""Stand-ins for the operators that a row's values could make raise, read out of bounds, or take another time."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from syftnode.training.dp import attention, lookups, recurrent
from syftnode.training.dp.lookups import Check

Tensor = torch.Tensor
StandIn = Callable[..., Any]
"""Takes the operator, a `Check`, and the operator's arguments."""


def short_name(operator: str) -> str:
    return operator.partition(".")[0].strip("_")


def _of_classes(func: Any, check: Check, scores: Tensor, targets: Tensor, /, *rest: Any, **options: Any) -> Any:
    if targets.dtype in (torch.int64, torch.uint8):  # Of whole numbers, torch takes only these.
        labels, ignored = targets.long(), options.get("ignore_index", rest[2] if len(rest) > 2 else -100)
        check(valid := ((labels >= 0) & (labels < scores.shape[scores.dim() > 1])) | (labels == ignored))
        targets = torch.where(valid, labels, 0)
    return func(scores, targets, *rest, **options)


def _of_chances(func: Any, check: Check, chances: Tensor, targets: Tensor, /, *rest: Any, **options: Any) -> Any:
    def within(values: Tensor) -> Tensor:
        check(valid := (values >= 0) & (values <= 1))
        return torch.where(valid, values, 0.5)

    return func(within(chances), within(targets), *rest, **options)


def _masked_fill(func: Any, check: Check, x: Tensor, /, mask: Tensor, value: Any) -> Tensor:
    """torch reads a tensor's value into a number, and raises if that overflows."""
    if not isinstance(value, Tensor):
        return func(x, mask, value)
    filled = torch.where(mask, value.reshape(()).to(x), x)
    return x.copy_(filled) if func.__name__.startswith("masked_fill_") else filled


def _embedding(func: Any, check: Check, first: Tensor, second: Tensor, /, *rest: Any, **options: Any) -> Tensor:
    if func is not functional.embedding:
        return lookups.embedding(check, first, second, *rest, **options)
    padding = -1 if options["padding_idx"] is None else options["padding_idx"] % len(second)
    return lookups.embedding(check, second, first, padding, options["scale_grad_by_freq"])


_CLASS_LOSSES = ("cross_entropy", "cross_entropy_loss", "nll_loss", "nll_loss_nd")
_WRAPPERS: dict[str, StandIn] = dict.fromkeys(_CLASS_LOSSES, _of_classes) | {
    "binary_cross_entropy": _of_chances,
    "masked_fill": _masked_fill,
    "embedding": _embedding,
}
_LOOKUPS: dict[str, StandIn] = {"gather": lookups.gather, "index": lookups.index, "index_select": lookups.index_select}
_LAYERS: dict[str, StandIn] = {
    "scaled_dot_product_attention": attention.attention,
    "transformer_encoder_layer_fwd": attention.encoder_layer,
    **recurrent.LAYERS,
    **recurrent.CELLS,
}
_STAND_INS = _WRAPPERS | _LOOKUPS | _LAYERS
REPLACED = frozenset(_STAND_INS)


@cache
def _signature(name: str) -> inspect.Signature:
    return inspect.signature(_STAND_INS[name])


def _leading(name: str, func: Any, check: Check | None) -> tuple[Any, ...]:
    return (func, check) if name in _WRAPPERS else (check,) if name in _LOOKUPS else ()


def without_stand_in(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """For a call of a replaced operator that its stand-in cannot take, what is amiss and the way out."""
    try:
        _signature(name).bind(*_leading(name, None, None), *args, **kwargs)
    except TypeError:
        return "with its tensors by keyword or with out= (pass them by position, and use its result)"
    if name == "index" and any(each is not None and each.dtype not in lookups.PLACES for each in args[1]):
        return "by a mask, as in x[mask], whose size depends on the row (use torch.where, or multiply by the mask)"
    if name in recurrent.LAYERS and (len(args) < 3 or (len(args) > 3 and not isinstance(args[3], bool))):
        return "on packed sequences, whose work depends on their lengths (pad them, and mask the outputs)"
    if name == "embedding" and kwargs.get("max_norm") is not None:
        return "with max_norm, which rewrites the entries that a row uses (leave max_norm out)"
    return None


class NeverRaising(TorchFunctionMode):
    """Runs the stand-ins. Where an operator would raise on a row's value, it gives NaN instead, in the same time.

    Whole numbers have no NaN, and later code can hide one, so a caller should pass its own result through `spoiled`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._checks: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs, before = short_name(func.__name__), kwargs or {}, len(self._checks)
        if name not in REPLACED or without_stand_in(name, args, kwargs):
            return func(*args, **kwargs)
        leading = _leading(name, func, lambda valid: self._checks.append(valid.all()))
        result = _STAND_INS[name](*leading, *args, **kwargs)
        checks = self._checks[before:]
        return _nan_unless(checks, result) if checks and result.is_floating_point() else result

    def spoiled(self, result: Tensor) -> Tensor:
        """These floats, or NaN with a gradient of NaN if any operator so far would have raised."""
        return _nan_unless(self._checks, result) if self._checks else result


def _nan_unless(checks: Sequence[Tensor], result: Tensor) -> Tensor:
    valid = torch.stack([each.to(result.device) for each in checks]).all()
    return result * torch.where(valid, 1.0, torch.nan).to(result.dtype)
