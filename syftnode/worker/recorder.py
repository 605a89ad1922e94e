"""Records operators on private tensors instead of running them. Nothing here has, or depends on, a private value."""

import itertools
import secrets
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from syftnode.ops import allowlist, internals, traits
from syftnode.ops.allowlist import Operator, instances
from syftnode.ops.layout import CONJUGATE, NEGATIVE, Layout
from syftnode.ops.randomness import drawing
from syftnode.process.devices import Device
from syftnode.protocol.errors import GetNotPermittedError, OperatorNotAllowedError
from syftnode.serde import fields
from syftnode.serde.memory import is_dense
from syftnode.serde.registry import Tree
from syftnode.serde.tensors import compact, labels, set_labels
from syftnode.worker.recording.recorded import Recorded, RecordedOp, Value, memory_of, not_permitted, read_by
from syftnode.worker.store import OVERWRITES, Namespace, fills_storage

Tensor = torch.Tensor

_MASKED = "use torch.where(mask, x, 0), or multiply by the mask, and divide a sum by mask.sum()"
_ALTERNATIVES = {
    "index": _MASKED,
    "masked_select": _MASKED,
    "nonzero": f"keep the mask: {_MASKED}",
    "bincount": "use torch.histc, or one_hot(x, num_classes).sum(0)",
    "repeat_interleave": "use gather or index_select with an index of fixed length",
    "linalg_lstsq": "use torch.linalg.pinv(a) @ b, or torch.linalg.solve",
}
_UNIQUE = "use sort, or count the values that you expect with (x[:, None] == values).sum(0)"

# They would make a tensor out of memory that no recorded step has filled.
_UNRECORDABLE = frozenset({"set_", "resize_", "resize_as_"})

# All of a user's connections write one record.
_LOCK = threading.Lock()
_NUMBERS = itertools.count()


def _replaced(args: Any, kwargs: dict[str, Any], replace: Callable[[Any], Any]) -> tuple[list[Any], dict[str, Any]]:
    """The arguments with each tensor replaced, and with lists in place of tuples."""

    def each(value: Any) -> Any:
        if type(value) in (list, tuple):
            return [each(item) for item in value]
        return replace(value) if isinstance(value, Tensor) else value

    return each(args), {name: each(value) for name, value in kwargs.items()}


def _plain(layout: Layout) -> Any:
    dtype, shape, strides, offset, flags = layout.wire
    return dtype, shape, strides, offset, flags & (CONJUGATE | NEGATIVE)


class Recorder:
    def __init__(self, namespace: Namespace, device: Device) -> None:
        self._store = namespace.store
        self._assertions = namespace.assertions
        self._device = device

    def is_needed(self, args: list[Any], kwargs: dict[str, Any]) -> bool:
        return any(map(self._store.is_private, instances(Tensor, args, kwargs)))

    def record(
        self, op: Operator, args: list[Any], kwargs: dict[str, Any], assumed: Sequence[Tree] | None, rng: Any
    ) -> tuple[list[Any], Any]:
        """The flat results, and the generator's state after them. `assumed` has the client's layouts, if it knows them.

        The layouts are not checked here. The owner is shown them, and the job checks the real results against them.
        """
        self._check_recordable(op, args, kwargs)
        self._store.check_unspoiled((args[1:] if op.packet in OVERWRITES else args, kwargs))
        written = op.written(args, kwargs)
        if not op.relayouts:
            self._store.before_write(written)
        is_seeded_here = op.random and rng is None
        if is_seeded_here:
            rng = secrets.randbits(63)  # so that the owner's preview is the result
        if assumed is None:
            layouts, rng_after = self._dry_run(op, args, kwargs, rng)
        else:
            layouts, rng_after = [each and Layout(fields.layout(each)) for each in assumed], None
        handed_back = [place and allowlist.at(place, args, kwargs) for place in op.returned]
        with _LOCK:
            for tensor in () if op.relayouts else written:
                self._make_private(tensor)
            args, kwargs = _replaced(args, kwargs, self.recorded)
            step = self._step(op, args, kwargs, rng)
            results = [self._result(op, args, kwargs, step, layout) for layout in layouts]
        for result, original in zip(results, handed_back, strict=False):
            set_labels(result, *labels(original))
        self._store.charge(len(rng) if isinstance(rng, bytes) else 0)
        return results, None if is_seeded_here else rng_after

    def _check_recordable(self, op: Operator, args: list[Any], kwargs: dict[str, Any]) -> None:
        if op.packet in _UNRECORDABLE:
            raise OperatorNotAllowedError("a private tensor cannot be resized or set; use reshape, pad or cat")
        if op.needs_values and any("Tensor" not in str(each.type) for each in internals.schema(op.overload).returns):
            raise not_permitted()
        if op.packet in traits.SHAPED_BY_MASKS_ONLY or op.packet == "masked_select":
            masks = [mask for mask in instances(Tensor, args[1:], kwargs) if mask.dtype in (torch.bool, torch.uint8)]
            depends = any(map(self._store.is_private, masks))
        else:
            depends = op.needs_values and op.packet != "_ctc_loss"
        if depends:
            advice = _UNIQUE if "unique" in op.packet else _ALTERNATIVES.get(op.packet, "keep a fixed shape and a mask")
            raise GetNotPermittedError(f"the shape of its result would depend on private values; {advice}")

    def _dry_run(self, op: Operator, args: list[Any], kwargs: dict[str, Any], rng: Any) -> tuple[list[Any], Any]:
        """Find the results' layouts by running the operator on made-up values."""
        written = op.written(args, kwargs)

        def attempt(integer: int, as_identity: bool = False) -> tuple[list[Any], Any]:
            def stand_in(tensor: Tensor) -> Tensor:
                if not self._store.is_private(tensor) and not any(tensor is each for each in written):
                    return tensor
                made_up = Layout.of(tensor).empty(self._device.device)
                whole = made_up.as_strided((made_up.untyped_storage().nbytes() // made_up.itemsize,), (1,), 0)
                whole.fill_(1 if tensor.is_floating_point() or tensor.is_complex() else integer)
                if as_identity and made_up.dim() > 1:
                    whole.zero_()
                    made_up.diagonal(0, -2, -1).fill_(1)
                return made_up

            trial = _replaced(args, kwargs, stand_in)
            result, after = drawing(rng, self._device.device, lambda: self._device.call(op, *trial))
            return [each if each is None else Layout.of(each) for each in op.flatten(result)], after

        try:
            return attempt(0)  # a valid index
        except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
            return attempt(0, as_identity=True)  # a matrix with an inverse
        except RuntimeError:
            return attempt(1)  # a valid divisor

    def _step(self, op: Operator, args: list[Any], kwargs: dict[str, Any], rng: Any) -> RecordedOp:
        inputs: list[Any] = instances(Tensor, args, kwargs)
        if op.packet in OVERWRITES and _fills_memory(inputs[0]):
            self._store.spoiled.pop(inputs.pop(0).memory, None)  # What was there before is not needed.
        reads_values = op.composite or not (op.views or op.relayouts)
        after = tuple({each.memory.last_write for each in inputs} - {None}) if reads_values else ()
        step = RecordedOp(next(_NUMBERS), op.name, *_replaced(args, kwargs, lambda each: each.value), rng, after, [])
        step.reads = read_by(inputs) if reads_values else ()
        for tensor in () if op.relayouts else op.written(args, kwargs):
            memory_of(tensor).last_write = step
        if op.packet in traits.CHECKS_OF_STATUS:
            for maker in inputs[0].makers():
                maker.checks += (step,)
        elif op.packet in traits.ASSERTIONS:
            self._assertions.append(step)
        return step

    def _result(
        self, op: Operator, args: list[Any], kwargs: dict[str, Any], step: RecordedOp, layout: Layout | None
    ) -> Any:
        position = len(step.layouts)
        value = Value(step, position)
        if place := op.hands_back(position):
            target = allowlist.at(place, args, kwargs)
            if layout is None or _plain(layout) == _plain(target.assumed):
                step.layouts.append(None)
                return target.detach()
            step.layouts.append(_plain(layout))
            result = Recorded.make(layout, value, target.memory)
            result.memory.size = max(result.memory.size, result.nbytes)
            return result
        step.layouts.append(_plain(layout) if layout else None)
        if layout is None:
            return None
        base = args[0] if op.views and args and type(args[0]) is Recorded else None
        return Recorded.make(layout, value, None if base is None else base.memory)

    def recorded(self, tensor: Tensor) -> Recorded:
        """The tensor as a value in the record. Of a public one, a copy is kept as it is now."""
        if type(tensor) is Recorded:
            return tensor
        storage, layout = tensor.untyped_storage(), Layout.of(tensor)
        if storage in self._store.overwritten:
            return self._view(self._store.overwritten[storage], layout)
        copies = self._store.copies.setdefault(storage, {})
        if layout.wire not in copies:
            dense = compact(tensor)
            copy = dense.clone() if dense.untyped_storage() is storage else dense
            self._store.charge(copy.nbytes)
            copies[layout.wire] = Recorded.make(Layout.of(copy), Value(copy))
        return copies[layout.wire]

    def _make_private(self, tensor: Tensor) -> None:
        """Private values are about to be written here, so from now on its whole storage lives in the record."""
        if not self._store.is_private(tensor):
            storage = tensor.untyped_storage()
            whole = tensor
            if not fills_storage(tensor) or tensor.is_conj() or tensor.is_neg():
                whole = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(storage)
            copy = torch.empty_strided(whole.shape, whole.stride(), dtype=whole.dtype, device="cpu").copy_(whole)
            self._store.charge(copy.nbytes)
            self._store.overwritten[storage] = Recorded.make(Layout.of(copy), Value(copy))

    def _view(self, base: Recorded, layout: Layout) -> Recorded:
        """A view, made while its storage was still public, as a view of that storage's place in the record."""

        def viewed(of: Recorded, name: str, wire: Any, *args: Any) -> Recorded:
            step = RecordedOp(next(_NUMBERS), name, [of.value, *args], {}, None, (), [wire])
            return Recorded.make(Layout(wire), Value(step), of.memory)

        dtype, shape, strides, offset, flags = _plain(layout)
        if (dtype, shape, strides, offset, flags) == _plain(base.assumed):
            return base
        if layout.dtype != base.dtype:
            base = viewed(
                base, "as_strided", (base.assumed.wire[0], (base.numel(),), (1,), 0, 0), [base.numel()], [1], 0
            )
            base = viewed(
                base, "view.dtype", (dtype, (base.nbytes // layout.dtype.itemsize,), (1,), 0, 0), layout.dtype
            )
        view = viewed(base, "as_strided", (dtype, shape, strides, offset, 0), list(shape), list(strides), offset)
        if flags & CONJUGATE:
            view = viewed(view, "_conj", (dtype, shape, strides, offset, CONJUGATE))
        return viewed(view, "_neg_view", (dtype, shape, strides, offset, flags)) if flags & NEGATIVE else view


def _fills_memory(recorded: Recorded) -> bool:
    return recorded.nbytes == recorded.memory.size and is_dense(recorded.shape, recorded.stride())
