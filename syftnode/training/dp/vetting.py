"""Whether a model may train on a budget without approval: nothing visible in its run may depend on one row.

Noise covers the gradients. It does not cover a kernel that reads past its input, kills its process, or takes a time or
raises an error that a row's values decide, so any operator that could is kept out, or made harmless.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from syftnode.ops import allowlist, internals
from syftnode.training.dp.operators import ROW_WISE, short_name

Tensor = torch.Tensor

# These are not vectorized, but read nothing but their inputs, and cannot fail on a value.
_ALSO_VETTED = frozenset({"embedding", "flip", "roll", "cumsum", "instance_norm", "prelu", "floordiv", "mod"})

_CLASS_LOSSES = frozenset({"cross_entropy", "cross_entropy_loss", "nll_loss", "nll_loss_nd"})
_MAY_RAISE = _CLASS_LOSSES | {"embedding", "binary_cross_entropy"}
_DIVISIONS = frozenset({"div", "floor_divide", "remainder", "fmod"})


def _nan_unless(result: Tensor, valid: Tensor) -> Tensor:
    return result * torch.where(valid.all(), 1.0, torch.nan).to(result.dtype)


class NeverRaising(TorchFunctionMode):
    """Where a vetted operator would raise on a row's value, it gives NaN, in the same time. The row counts as zero."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = short_name(func.__name__), kwargs or {}
        if name not in _MAY_RAISE or len(args) < 2:
            return func(*args, **kwargs)
        first, second, *rest = args
        if name == "binary_cross_entropy":
            valid = ((first >= 0) & (first <= 1)).all() & ((second >= 0) & (second <= 1)).all()
            first, second = (torch.where((each >= 0) & (each <= 1), each, 0.5) for each in (first, second))
        elif name == "embedding" and not first.is_floating_point():  # torch.nn.functional has the indices first
            valid = (first >= 0) & (first < len(second))
            first = torch.where(valid, first, 0)
        elif not second.is_floating_point():
            valid = (second >= 0) & (second < first.shape[0 if name == "embedding" or first.dim() == 1 else 1])
            if name != "embedding":
                valid = valid | (second == kwargs.get("ignore_index", rest[2] if len(rest) > 2 else -100))
            second = torch.where(valid, second, 0)
        else:
            return func(*args, **kwargs)
        return _nan_unless(func(first, second, *rest, **kwargs), valid)


class _Calls(TorchFunctionMode):
    def __init__(self, found: set[str]) -> None:
        super().__init__()
        self._found = found

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = short_name(func.__name__)
        if name in _MAY_RAISE and len(args) < 2:
            self._found.add(f"{name} with its tensors by keyword")
        if name == "scaled_dot_product_attention":  # Its fast kernel takes the keys' and values' lengths on trust.
            shapes = [each.shape for each in args[:3]]
            if (
                len(shapes) < 3
                or shapes[1] != shapes[2]
                or (*shapes[0][:-2], shapes[0][-1]) != (*shapes[1][:-2], shapes[1][-1])
            ):
                self._found.add(f"{name} with unequal shapes")
                raise _Unvetted
        return func(*args, **(kwargs or {}))


class _Kernels(internals.TorchDispatchMode):
    def __init__(self, found: set[str]) -> None:
        super().__init__()
        self._found = found

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op = allowlist.describe(func)
        if op.needs_values or op.packet == "index":
            self._found.add(f"{op.packet}, which looks at values")
        result = func(*args, **(kwargs or {}))
        if short_name(op.packet) in _DIVISIONS and not (result.is_floating_point() or result.is_complex()):
            self._found.add("integer division")
        return result


class _Unvetted(Exception):
    pass


def unvetted(operators: Iterable[str], run: Callable[[], Any]) -> list[str]:
    """Why it needs approval, if it does. `operators` are those in the plans; `run` computes a zero row's loss."""
    found = set(map(short_name, operators)) - ROW_WISE - _ALSO_VETTED
    if not found:
        try:
            with torch.no_grad(), _Calls(found), _Kernels(found):
                run()
        except Exception:
            found = found or {"a failure on a row of zeros"}
    return sorted(found)
