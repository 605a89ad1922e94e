"""MultiPointerTensor: runs each operator on a tensor's copies on several nodes."""

from collections.abc import Sequence
from typing import Any, Self

import torch

from syftnode.ops.allowlist import Operator
from syftnode.protocol.errors import PlacementError
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.pointer.handle import Location
from syftnode.tensors.pointer.tensor import PointerTensor, fetch, read_only_array, send_tensor
from syftnode.tensors.pointer.transfer import transfer


class MultiPointerTensor(TensorLayer):
    """`.child` maps each node's id to a pointer there. A leaf's `.grad` has each node's own gradient."""

    child: dict[str, PointerTensor]
    is_remote = True

    def __new__(cls, children: Sequence[PointerTensor]) -> Self:
        first = children[0]
        if any((pointer.shape, pointer.dtype) != (first.shape, first.dtype) for pointer in children):
            raise PlacementError("the nodes' tensors differ in shape or dtype; use each pointer in .child by itself")
        multi = cls.like(first)
        multi.child = {pointer.location.id: pointer.detach() for pointer in children}  # type: ignore[misc]
        if len(multi.child) != len(children):
            raise PlacementError("a MultiPointerTensor needs nodes with different ids")
        return multi

    @classmethod
    def spread(cls, tensor: torch.Tensor, locations: Sequence[Location]) -> Self:
        """A copy on each node. The tensor's gradient is the sum of theirs."""

        def there(sent: torch.Tensor) -> MultiPointerTensor:
            return cls([send_tensor(sent, location) for location in locations])

        return transfer(tensor, there, lambda grad: grad.get(sum_results=True) if isinstance(grad, cls) else grad)

    @property
    def locations(self) -> list[Any]:
        return [pointer.location for pointer in self.child.values()]

    @classmethod
    def apply(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        first, *others = cls.among(args, kwargs)
        if any(other.child.keys() != first.child.keys() for other in others):
            raise PlacementError(f"{op} needs MultiPointerTensors that are on the same nodes")
        if PointerTensor.among(args, kwargs):
            raise PlacementError(
                f"{op} mixes a MultiPointerTensor with a pointer on one node; use .child[node.id], or send to them all"
            )
        by_node = []
        for node in first.child:
            node_args, node_kwargs = cls.unwrap(args, kwargs, lambda multi, node=node: multi.child[node])  # type: ignore[misc]
            by_node.append(op.flatten(op.overload(*node_args, **node_kwargs)))
        results: list[Any] = []
        for answers in zip(*by_node, strict=True):
            if isinstance(answers[0], PointerTensor):
                results.append(list(answers))
            elif not isinstance(answers[0], torch.Tensor) and all(answer == answers[0] for answer in answers):
                results.append(answers[0])
            else:
                raise _disagreement(op)
        return cls.rewrap(op, args, kwargs, results, cls)

    def of_my_kind(self, other: torch.Tensor) -> Self:
        return super().of_my_kind(other if isinstance(other, TensorLayer) else self.spread(other, self.locations))

    def get(self, sum_results: bool = False) -> Any:
        """Each node's values, in the order in which the nodes were given, or their sum."""
        values = list(_Gather.apply(self))
        return sum(values[1:], values[0]) if sum_results else values

    def _to_local(self) -> torch.Tensor:
        return self.get(sum_results=True)

    def _agreed(self, reader: str) -> torch.Tensor:
        first, *others = fetch(list(self.child.values()))
        if not all(((first == other) | (first.isnan() & other.isnan())).all() for other in others):
            raise _disagreement(reader)
        return first

    def tolist(self) -> Any:
        return self._agreed("tolist()").tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return read_only_array(self._agreed("numpy()").requires_grad_(self.requires_grad), force)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"MultiPointerTensor > {list(self.child.values())!r}"


def _disagreement(question: object) -> PlacementError:
    return PlacementError(f"the nodes give different answers to {question}; get() returns each node's values")


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, multi: MultiPointerTensor) -> tuple[torch.Tensor, ...]:
        ctx.locations = multi.locations
        return tuple(fetch(list(multi.child.values())))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: torch.Tensor) -> MultiPointerTensor:
        return MultiPointerTensor(list(map(send_tensor, grads, ctx.locations)))
