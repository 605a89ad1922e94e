"""The base of every kind of tensor: a wrapper that autograd sees as a tensor, around a `.child` that has the values."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, Self

import torch

from syftnode.ops import allowlist, internals
from syftnode.ops.allowlist import Operator
from syftnode.ops.internals import OpOverload
from syftnode.ops.layout import Layout
from syftnode.protocol.errors import PlacementError, SerializationError


def views_a_normal_tensor(args: Sequence[Any]) -> bool:
    """In inference mode, a view of a tensor from outside that mode has to be made outside it too."""
    return torch.is_inference_mode_enabled() and not args[0].is_inference()


def is_remote(value: Any) -> bool:
    return isinstance(value, TensorLayer) and value.is_remote


class TensorLayer(torch.Tensor):
    """The base of pointers and kinds. `.is_remote` says if the values are on nodes. Subclass `TensorKind`."""

    child: Any = None

    # The attributes that make up a layer's value, as opposed to what users and torch attach to any tensor.
    contents: ClassVar[tuple[str, ...]] = ("child",)

    __torch_function__ = internals.no_torch_function

    @classmethod
    @internals.never_compile
    def __torch_dispatch__(cls, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op = allowlist.describe(func)
        if op.composite:
            return internals.expand_composite(func, args, kwargs or {})
        if op.views and views_a_normal_tensor(args):
            with torch.inference_mode(False), internals.below_autograd():
                return cls.apply(op, args, kwargs or {})
        return cls.apply(op, args, kwargs or {})

    @classmethod
    def apply(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run the operator on the children, and wrap its results."""
        layers = cls.among(args, kwargs)
        inner_args, inner_kwargs = cls.unwrap(args, kwargs, lambda layer: layer.child)
        with internals.with_lazy_bits():
            results = op.flatten(op.overload(*inner_args, **inner_kwargs))
        return cls.rewrap(op, args, kwargs, results, layers[0].with_child)

    @classmethod
    def among(cls, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Self]:
        return allowlist.instances(cls, args, kwargs)

    @classmethod
    def unwrap(cls, args: Sequence[Any], kwargs: dict[str, Any], inner: Callable[[Self], Any]) -> Any:
        return internals.tree_map(lambda leaf: inner(leaf) if isinstance(leaf, cls) else leaf, (args, kwargs))

    @classmethod
    def rewrap(
        cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Any], wrap: Callable[..., Any]
    ) -> Any:
        """The operator's return value, from its children's flat results. An argument that was written to comes back."""
        wrapped = []
        for position, result in enumerate(results):
            if place := op.hands_back(position):
                target = allowlist.at(place, args, kwargs)
                if isinstance(target, cls) and (op.relayouts or op.has_out):
                    target.adopt(wrap(result))
                wrapped.append(target)
            else:
                wrapped.append(wrap(result) if isinstance(result, torch.Tensor | list) else result)
        return op.unflatten(wrapped)

    @classmethod
    def like(cls, tensor: torch.Tensor) -> Self:
        """An empty layer with the tensor's dtype, shape and strides."""
        return Layout.of(tensor).wrapper(cls)

    def with_child(self, child: Any) -> Self:
        """A layer with this one's settings around another child."""
        layer = self.like(child)
        layer.__dict__.update({name: getattr(self, name) for name in self.contents}, child=child)
        return layer

    def adopt(self, other: Self) -> None:
        """Take on the other layer's shape and contents, keeping this one's identity and autograd history."""
        with torch.inference_mode(self.is_inference()):  # It would otherwise become, or cease to be, such a tensor.
            internals.tensor_data.__set__(self, self.like(other))
        self.__class__ = type(other)
        self.__dict__.update({name: getattr(other, name) for name in other.contents})

    # Assigning to `.data` bypasses dispatch, so torch alone would change the shape and leave the old values.
    @property
    def data(self) -> torch.Tensor:
        return internals.tensor_data.__get__(self)

    @data.setter
    def data(self, other: torch.Tensor) -> None:
        self.adopt(self.of_my_kind(other))

    def of_my_kind(self, other: torch.Tensor) -> Self:
        if type(other) is not type(self):
            raise PlacementError(f"the .data of a {type(self).__name__} must be another, not a {type(other).__name__}")
        return other

    @property
    def is_remote(self) -> bool:
        """Whether the values are on nodes, so that this holds only their addresses."""
        return is_remote(self.child)

    def describe_layer(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:  # type: ignore[override]
        return self.describe_layer() if self.child is None else f"{self.describe_layer()} > {self.child!r}"

    def __copy__(self) -> torch.Tensor:
        return self.detach().requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        if not self.is_leaf:
            raise RuntimeError("only a leaf tensor can be deep-copied; use detach() or clone()")
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        twin.grad = copy.deepcopy(self.grad, memo)
        attached = {name: value for name, value in self.__dict__.items() if name not in self.contents}
        twin.__dict__.update(copy.deepcopy(attached, memo))
        return twin

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise SerializationError(f"a {type(self).__name__} cannot be pickled or saved; get() its values first")

    def _no_memory(self, *_: Any, **__: Any) -> NoReturn:
        raise SerializationError(f"a {type(self).__name__} has no memory here to use; get() its values first")

    # A layer's data pointer is null, so these would crash torch.
    __dlpack__ = untyped_storage = share_memory_ = apply_ = map_ = map2_ = _no_memory

    def is_shared(self) -> bool:
        return False
