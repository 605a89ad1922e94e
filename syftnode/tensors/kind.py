"""The public base of custom tensors: a layer with a table of operators, which refuses all that is not in it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar, Self, TypeGuard, TypeVar

import torch

from syftnode.ops import allowlist, internals, traits
from syftnode.ops.allowlist import Operator, instances
from syftnode.ops.internals import OpOverload
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import EncodingError, OperationError, OperatorNotAllowedError, PlacementError, SyftError
from syftnode.serde.fields import TEXT
from syftnode.serde.registry import SIMPLIFIERS, Reader, Tree, Writer, register
from syftnode.serde.tensors import read_labels, set_labels, write_labels
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.pointer.handle import Location, Pointer
from syftnode.tensors.pointer.tensor import send_tensor
from syftnode.tensors.pointer.transfer import transfer

Rule = TypeVar("Rule", bound=Callable[..., Any])

_BY_NAME: dict[str, type["TensorKind"]] = {}


class TensorKind(TensorLayer):
    """`Kind(child, **settings)`, or `Kind(**settings).on(child)`. Name the settings in `contents`, after "child"."""

    # Whether the child holds the values themselves and not an encoding, so that every operator can be handed to it.
    transparent: ClassVar[bool] = False
    operators: ClassVar[dict[OpOverload, Callable[..., Any]]] = {}
    # These choose and arrange the elements of one tensor, and compute nothing, so they suit any encoding by element.
    REARRANGING: ClassVar[tuple[OpOverload, ...]] = tuple(
        map(internals.overload_named, (*sorted(traits.VIEWS | traits.RELAYOUTS), "clone", "flip", "roll", "repeat"))
    )

    def __init_subclass__(cls) -> None:
        cls.operators = dict(cls.operators)
        _BY_NAME[cls.wire_name()] = cls
        SIMPLIFIERS[cls] = (int(Code.LAYER), _simplify)

    def __new__(cls, child: torch.Tensor | None = None, **settings: Any) -> Self:
        if unknown := settings.keys() - set(cls.contents):
            raise TypeError(f"{cls.__name__} has no setting {min(unknown)!r}; name its settings in `contents`")
        blank = cls.like(torch.empty(0))
        vars(blank).update(settings)
        return blank if child is None else blank.on(child)

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def on(self, child: torch.Tensor) -> Self:
        """A layer like this one around the tensor, whose memory it shares and to which its gradient goes."""
        if not isinstance(child, torch.Tensor):
            raise EncodingError(f"the child of a {type(self).__name__} is a tensor, not a {type(child).__name__}")
        self.check_child(child)
        kind = type(self)
        return transfer(child, lambda t: self.with_child(t.detach()), lambda g: g.child if isinstance(g, kind) else g)

    def check_child(self, child: torch.Tensor) -> None:
        """Raise an EncodingError if this kind cannot hold that tensor."""

    @classmethod
    def wire_name(cls) -> str:
        return cls.__name__ if cls.is_built_in() else f"{cls.__module__}.{cls.__qualname__}"

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("syftnode.")

    # The table

    @classmethod
    def implements(cls, *overloads: OpOverload) -> Callable[[Rule], Rule]:
        """Decorates the function that takes these operators' arguments and returns their result.

        Their in-place forms follow from it, if the kind has `copy_`.
        """

        def add(rule: Rule) -> Rule:
            cls.operators.update(dict.fromkeys(overloads, rule))
            return rule

        return add

    @classmethod
    def passes(cls, *overloads: OpOverload) -> None:
        """These operators mean the same on the encoding, provided that all their tensors are of this kind."""
        for overload in overloads:
            cls.operators[overload] = _passing(cls, allowlist.describe(overload))

    @classmethod
    def apply(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        rule = cls.operators.get(op.overload)
        if cls.transparent:
            return rule(*args, **kwargs) if rule else cls.forward(op, args, kwargs)
        if any(map(is_transparent, instances(torch.Tensor, args, kwargs))):
            return NotImplemented  # The transparent layer unwraps itself first.
        if rule:
            return rule(*args, **kwargs)
        if _functional(op) in cls.operators and torch.ops.aten.copy_.default in cls.operators:
            return cls._in_place(op, args, kwargs)
        return cls.unsupported(op, args, kwargs)

    @classmethod
    def forward(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run the operator on the children, and wrap its results."""
        return super().apply(op, args, kwargs)

    @classmethod
    def unsupported(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        for other in instances(torch.Tensor, args, kwargs):
            if isinstance(other, TensorKind) and type(other) is not cls and op.overload in other.operators:
                return NotImplemented
        raise OperatorNotAllowedError(f"{cls.__name__} does not support {op}; compute it another way, or decode first")

    @classmethod
    def _in_place(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        target = args[0]
        if not isinstance(target, TensorKind):
            raise EncodingError(f"{op} would write a {cls.__name__} into a plain tensor; use the form without `_`")
        result = _functional(op)(*args, **kwargs)
        if result.shape != target.shape or not torch.can_cast(result.dtype, target.dtype):
            raise OperationError(
                f"{op} gives {result.dtype} of shape {tuple(result.shape)}, which does not fit in place of "
                f"{target.dtype} of shape {tuple(target.shape)}"
            )
        torch.ops.aten.copy_.default(target, result)
        return target

    # Places

    @property
    def innermost(self) -> Any:
        """The value below all the kinds: a plain tensor, a pointer, or a kind whose child is not a tensor."""
        if isinstance(self.child, TensorKind):
            return self.child.innermost
        return self.child if isinstance(self.child, torch.Tensor) else self

    @property
    def memory(self) -> Any:
        """The storage that the tensor shares with its views. A kind whose child is not a tensor overrides this."""
        if isinstance(self.child, TensorKind):
            return self.child.memory
        return torch.Tensor.untyped_storage(self.child if isinstance(self.child, torch.Tensor) else self)

    def send(self, location: Location, *more: Location) -> Any:
        """A pointer to a copy on the node. A node runs no user's code, so a custom kind stays here, around it."""
        if more:
            raise PlacementError(f"a {type(self).__name__} goes to one node at a time; send() it to each")
        layer: Any = self
        while isinstance(layer, TensorKind):
            if not layer.is_built_in():
                return self._around(lambda child: child.send(location), lambda child: child.get())
            layer = layer.child
        return send_tensor(self, location)

    def get(self) -> Any:
        """The same kind around the values of its child, which is a pointer or is shared."""
        if not self.is_remote:
            raise PlacementError(f"this {type(self).__name__} is local already, so there is nothing to get()")
        pointer = self.innermost
        return self._around(
            lambda child: child.get(),
            lambda child: child.send(pointer.location) if isinstance(pointer, Pointer) else child,
        )

    def share(self, *holders: Location, **options: Any) -> Any:
        """The same kind around shares of its child."""
        if not isinstance(self.child, torch.Tensor):
            return torch.Tensor.share(self, *holders, **options)  # type: ignore[attr-defined]
        return self._around(lambda child: child.share(*holders, **options), lambda child: child.get())

    def move(self, location: Location) -> Any:
        origin = self.location
        return self._around(lambda child: child.move(location), lambda child: child.move(origin))

    @property
    def location(self) -> Any:
        return self.child.location

    def _around(self, there: Callable[[Any], Any], back: Callable[[Any], Any]) -> Any:
        return transfer(
            self,
            lambda layer: layer.with_child(there(layer.child)),
            lambda grad: grad.with_child(back(grad.child)) if isinstance(grad, TensorKind) else grad,
        )

    # Reading

    def _values(self) -> torch.Tensor:
        if not self.transparent:
            raise EncodingError(f"a {type(self).__name__} holds an encoding; decode it to read its values")
        return self.child

    def tolist(self) -> Any:
        return self._values().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self._values().detach().requires_grad_(self.requires_grad).numpy(force=force)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def describe_layer(self) -> str:
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.contents if name != "child")
        return type(self).__name__ + (f"({settings})" if settings else "")


def is_transparent(value: Any) -> TypeGuard[TensorKind]:
    return isinstance(value, TensorKind) and value.transparent


def _passing(kind: type[TensorKind], op: Operator) -> Callable[..., Any]:
    def rule(*args: Any, **kwargs: Any) -> Any:
        first, *others = instances(torch.Tensor, args, kwargs)
        for other in others:
            if type(other) is not type(first) or any(
                getattr(other, name) != getattr(first, name) for name in kind.contents if name != "child"
            ):
                raise EncodingError(f"{op} needs all its tensors to be a {kind.__name__} with the same settings")
        return type(first).forward(op, args, kwargs)  # type: ignore[attr-defined]

    return rule


@cache
def _functional(op: Operator) -> Any:
    """For `add_.Tensor`, `add.Tensor`; for an operator that is not the in-place form of another, None."""
    name = op.name.replace(op.packet, op.packet.removesuffix("_"), 1)
    return internals.overload_named(name) if name != op.name and not op.relayouts and name in allowlist.NAMES else None


def _simplify(writer: Writer, layer: TensorKind) -> Any:
    settings = writer.values(getattr(layer, name) for name in layer.contents if name != "child")
    return layer.wire_name(), writer.value(layer.child), settings, layer.requires_grad, *write_labels(writer, layer)


def _detail(reader: Reader, name: Tree, child: Tree, settings: Tree, grad: Tree, tags: Tree, description: Tree) -> Any:
    kind = _BY_NAME.get(TEXT.read(reader, name))
    if kind is None or SIMPLIFIERS[kind][0] != Code.LAYER:
        raise EncodingError(f"no kind of tensor is called {name[:80]!r} here; import the module that defines it")
    names = [each for each in kind.contents if each != "child"]
    inner = reader.value(child)
    if type(inner) is not torch.Tensor and not isinstance(inner, TensorLayer):
        raise ValueError("the child is not a tensor with values")
    given = dict(zip(names, reader.values(settings), strict=True))
    try:
        layer = kind(inner.detach(), **given).requires_grad_(False)
    except SyftError:
        raise
    except (RuntimeError, AttributeError, ArithmeticError) as error:  # A peer's setting may be any value at all.
        raise ValueError("the settings do not fit the kind") from error
    set_labels(layer, *read_labels(tags, description))
    return layer.requires_grad_(grad is True and layer.is_floating_point())


register(Code.LAYER, (), _simplify, _detail)
