"""Whether a model may train on a budget without approval: nothing visible in its run may depend on one row.

Noise covers the gradients. It does not cover a kernel that reads past its input, kills its process, or takes a time or
raises an error that a row's values decide, so any operator that could is kept out, or has a stand-in in `harmless`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from syftnode.ops import allowlist, internals
from syftnode.training.dp.harmless import REPLACED, NeverRaising, short_name, without_stand_in
from syftnode.training.dp.operators import ROW_WISE

__all__ = ["NeverRaising", "unvetted"]

# These are not vectorized, but read nothing but their inputs, and cannot fail on a value. A plan's "number" arithmetic
# sees only sizes, since no vetted operator turns a value into a number.
_ALSO_VETTED = frozenset({"flip", "roll", "instance_norm", "prelu", "floordiv", "mod", "number"})
_DIVISIONS = frozenset({"div", "floor_divide", "remainder", "fmod"})

_READS = "which reads a row's value into a number that can set a size or raise (keep it as a tensor)"
_SELECTS = "whose size depends on the row (use torch.where, or multiply by a mask)"
_DIVIDES = "which a row can crash by an integer division (divide floats, and round the result)"
_REASONS = {
    name: reason
    for names, reason in (
        ("item local_scalar_dense is_nonzero equal allclose", _READS),
        ("nonzero argwhere masked_select unique unique2 unique_consecutive bincount repeat_interleave", _SELECTS),
        ("floor_divide remainder fmod", _DIVIDES),
        ("sort argsort topk kthvalue median quantile mode", "whose time depends on the values (use amax or a mean)"),
        ("assert_async", "a check that a row can fail (remove it; give a distribution validate_args=False)"),
        ("one_hot", "which raises on a value out of range (compare with torch.arange, or use nn.Embedding)"),
        ("embedding_bag", "whose work depends on the row (use nn.Embedding, and a masked mean)"),
        ("embedding_renorm", "which rewrites the entries that a row uses (leave out the embedding's max_norm)"),
        (
            "scatter scatter_add scatter_reduce index_put index_add index_copy index_fill",
            "which writes to places that a row can choose (use torch.where, or torch.cat)",
        ),
    )
    for name in names.split()
}
_UNKNOWN = "which nobody has checked for what a row can make it do (write that part with other operators)"


class _Calls(TorchFunctionMode):
    def __init__(self, found: set[str]) -> None:
        super().__init__()
        self._found = found
        self.latest = "the model"
        """The operator that is running, which is the one that a user wrote."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = short_name(func.__name__), kwargs or {}
        self.latest = name
        if name in REPLACED and (amiss := without_stand_in(name, args, kwargs)):
            self._found.add(f"{name} {amiss}")
            raise _Unvetted  # Its own kernel may take its arguments on trust.
        return func(*args, **kwargs)


class _Kernels(internals.TorchDispatchMode):
    def __init__(self, found: set[str], caller: Callable[[], str]) -> None:
        super().__init__()
        self._found, self._caller = found, caller

    def _add(self, kernel: str, reason: str) -> None:
        caller = self._caller()
        self._found.add(f"{kernel}{'' if caller == kernel else f' in {caller}'}, {reason}")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op = allowlist.describe(func)
        name = short_name(op.packet)
        if op.needs_values or name == "index":
            self._add(name, _REASONS.get(name, _SELECTS))
        result = func(*args, **(kwargs or {}))
        if name in _DIVISIONS and not (result.is_floating_point() or result.is_complex()):
            self._add(name, _DIVIDES)
        return result


class _Unvetted(Exception):
    pass


def unvetted(operators: Iterable[str], run: Callable[[], Any]) -> list[str]:
    """Why it needs approval, if it does: each operator that is a cause, with the reason and, in brackets, the way out.

    `operators` are those in the plans, and `run` computes a zero row's loss.
    """
    unknown = set(map(short_name, operators)) - ROW_WISE - REPLACED - _ALSO_VETTED
    found = {f"{name}, {_REASONS.get(name, _UNKNOWN)}" for name in unknown}
    for tracks in () if found else (True, False):  # A plan may have another route for when autograd is off.
        calls = _Calls(found)
        try:
            with torch.set_grad_enabled(tracks), NeverRaising(), calls, _Kernels(found, lambda: calls.latest):  # noqa: B023
                run()
        except Exception:
            found = found or {f"{calls.latest}, which fails on a row of zeros (make the model take one)"}
    return sorted(found)
