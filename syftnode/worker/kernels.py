"""Calls one operator on a node's device, and checks its results.

Operations that arrive one by one, plans and approved programs all reach torch through this class.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from syftnode.ops import allowlist
from syftnode.ops.allowlist import Operator
from syftnode.ops.conform import conform
from syftnode.ops.randomness import drawing
from syftnode.process.devices import Device
from syftnode.protocol.errors import OperationError, ProtocolError
from syftnode.serde.tensors import labels, set_labels
from syftnode.worker.store import Failed

Tensor = torch.Tensor
Written = Sequence[tuple[Tensor, torch.Size]]  # the tensors that an operator wrote to, with their shapes before it


class Kernels:
    def __init__(self, device: Device, running: Any, before_write: Callable[[list[Tensor]], None]) -> None:
        """`running[0]` gets the number of each operator as it starts, so that the node can name it after a crash.

        `before_write` is called with the tensors that an operator is about to change, and raises to refuse that.
        """
        self._device, self._running, self._before_write = device, running, before_write

    def call(self, op: Operator, args: list[Any], kwargs: dict[str, Any], targets: list[Tensor] | None = None) -> Any:
        """`targets` are the tensors that it writes to, if the caller has them already."""
        if op.writes and not op.relayouts:
            self._before_write(targets or op.written(args, kwargs))
        self._running[0] = op.number
        return self._device.call(op, args, kwargs)

    def call_on_stored(
        self, op: Operator, args: list[Any], kwargs: dict[str, Any], rng: bytes | int | None, renames: bool
    ) -> tuple[Any, bytes | None, Written]:
        """The result, the generator's state after drawing from `rng`, and what was written to.

        The layout behind an id never changes, since other pointers may rely on it. So an operator that could reshape
        an argument, or that `renames` one by returning it under a new id, gets an alias of that argument.
        """
        for place in op.returned if renames or op.relayouts or op.has_out else ():
            if place and isinstance(tensor := allowlist.at(place, args, kwargs), Tensor):
                alias = tensor.detach()
                set_labels(alias, *labels(tensor))
                if place[0] < len(args):
                    args[place[0]] = alias
                else:
                    kwargs[place[1]] = alias
        targets = op.written(args, kwargs) if op.writes else None
        written = [(tensor, tensor.shape) for tensor in targets] if targets else ()
        if op.random:
            return *drawing(rng, self._device.device, lambda: self.call(op, args, kwargs, targets)), written
        return self.call(op, args, kwargs, targets), None, written


def check_dense(results: Sequence[Any]) -> Sequence[Any]:
    for result in results:
        if type(result) is Tensor and (result.layout is not torch.strided or result.is_meta):
            raise OperationError("only dense tensors with values can be held on a node")
    return results


def check_not_resized(written: Written, renamed: Sequence[Any] = ()) -> None:
    """Only a tensor that gets a new id may have changed its shape."""
    for tensor, shape in written:
        if tensor.shape != shape and not any(each is tensor for each in renamed):
            raise OperationError("it resized an argument unexpectedly; pass one that has the result's shape")


def with_ids(results: Sequence[Any], ids: Sequence[Any], layouts: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each result with its id and its predicted layout. Either may be None."""
    if len(ids) != len(results) or (layouts is not None and len(layouts) != len(ids)):
        raise ProtocolError(f"it gives {len(results)} results, and needs an id (or nil) and any layout for each")
    return zip(results, ids, layouts or (None,) * len(ids), strict=True)


def conformed(op: Operator, results: Sequence[Any], ids: Sequence[Any], layouts: Any, written: Written) -> list[Any]:
    """The flat results, each in the layout that was predicted for it. Without ids, there are none to keep."""
    if written:
        check_not_resized(written, [each for each, name in zip(results, ids, strict=False) if name is not None])
    if not ids:
        return []
    kept = []
    for position, (result, object_id, layout) in enumerate(with_ids(results, ids, layouts)):
        if object_id is None or not layout:
            kept.append(result)
        elif isinstance(result, Tensor):
            kept.append(conform(result, layout, shares_memory=op.views or op.hands_back(position) is not None))
        else:  # Some meta kernels predict gradients that were not asked for. Nothing normally reads them.
            kept.append(Failed(OperationError(f"{op} gave no tensor as its result {position} on its node")))
    return kept
