"""A hash of all that some Python code can be seen to depend on, but for the values of a module's state.

pickle does the walking, and nothing is ever unpickled. The user's own functions and classes are followed to every
global, closure and attribute that they name. Of an installed package's, only the plain values that they name count.
"""

import hashlib
import pickle
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import CodeType, FunctionType, GetSetDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import nn

from syftnode.ops.internals import OpOverload
from syftnode.serde.memory import bytes_of

_PLAIN = (type(None), bool, int, float, str)
_NOTES = "syftnode_"  # `fit` keeps its own notes on a model under such a name.
_BOOKKEEPING = ("__slotnames__", "_abc_impl", "__dict__", "__weakref__", "__annotations__", "__dataclass_fields__")


def _is_installed(module: Mapping[str, Any]) -> bool:
    package, file = str(module.get("__name__")).partition(".")[0], str(module.get("__file__"))
    return (
        package in sys.stdlib_module_names
        or package == "syftnode"
        or "site-packages" in file
        or "dist-packages" in file
    )


def _is_installed_class(kind: type) -> bool:
    return _is_installed(getattr(sys.modules.get(kind.__module__), "__dict__", {}))


def _names(code: CodeType) -> Iterator[str]:
    """Its strings count too, for `getattr`."""
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names(constant) if type(constant) is CodeType else [constant] * (type(constant) is str)


class Fingerprint(pickle.Pickler):
    def __init__(self, state: Sequence[torch.Tensor]) -> None:
        self._hash = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self._hash.update))
        self._places = {id(tensor): place for place, tensor in enumerate(state)}
        self.held: list[Callable[[], Any]] = []
        """References, weak where possible, to what is known by its address. The hash holds only while these live."""

    def add(self, value: Any) -> bytes:
        """The hash of all values so far. It raises on one that it cannot see into."""
        self.dump(value)
        return self._hash.digest()

    def reducer_override(self, value: Any) -> Any:
        # As an object's state, so that it may lead back to the object.
        return NotImplemented if (parts := self._parts(value)) is None else (id, (), [parts])

    def _address(self, value: Any) -> int:
        if type(value) is property:  # It has no weak reference, and a parametrized layer's holds that layer.
            value = value.fget
        try:
            self.held.append(weakref.ref(value))
        except TypeError:
            self.held.append(lambda: [value])
        return id(value)

    def _shallow(self, entries: Iterable[tuple[str, Any]]) -> list[Any]:
        return [(name, repr(each) if type(each) in _PLAIN else self._address(each)) for name, each in entries]

    def _parts(self, value: Any) -> Any:
        """None if pickle's own account of it is whole."""
        kind = type(value)
        if isinstance(value, torch.Tensor):
            return self._of_tensor(value)
        if isinstance(value, nn.Module):
            return kind, [entry for entry in vars(value).items() if not entry[0].startswith(_NOTES)]
        if isinstance(value, type):
            own = [entry for entry in vars(value).items() if entry[0] not in _BOOKKEEPING]
            return self._address(value), value.__bases__, self._shallow(own) if _is_installed_class(value) else own
        if kind is FunctionType:
            return self._of_function(value)
        if isinstance(value, ModuleType):
            if not _is_installed(vars(value)):
                raise TypeError("any of a module's globals could matter")
            return self._address(value)
        if kind is MethodType:
            return value.__func__, value.__self__
        if kind in (staticmethod, classmethod, property, cached_property):
            return kind, [getattr(value, name, None) for name in ("__func__", "fget", "func")]
        if kind is weakref.ref:
            return kind, value()
        if isinstance(value, OpOverload | type(torch.ops.aten.add) | GetSetDescriptorType):
            return self._address(value)
        if _is_installed_class(kind):
            return None
        # Its own way of being pickled may leave something out.
        parts = value.__reduce_ex__(4)
        return kind, object.__getstate__(value), parts[:3], [list(each or ()) for each in parts[3:5]]

    def _of_tensor(self, tensor: torch.Tensor) -> Any:
        if type(tensor) not in (torch.Tensor, nn.Parameter):
            raise TypeError("it is not a plain tensor")
        form = type(tensor), tensor.dtype, tuple(tensor.shape), tensor.requires_grad, vars(tensor)
        if id(tensor) in self._places:
            return form, self._places[id(tensor)]
        values = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        return form, tensor.is_leaf, hashlib.sha256(bytes_of(values)).digest()

    def _of_function(self, function: FunctionType) -> Any:
        names, scope = sorted(set(_names(function.__code__))), function.__globals__
        own = function.__defaults__, function.__kwdefaults__, vars(function)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        if _is_installed(scope):
            found = self._shallow((name, scope[name]) for name in names if name in scope)
            return self._address(function.__code__), own, cells, found
        seen: set[int] = set()

        def named(value: Any) -> Any:
            """Of a module, what the function could take from it."""
            if not isinstance(value, ModuleType):
                return value
            if id(value) in seen:
                return value.__name__
            seen.add(id(value))
            return value.__name__, within(vars(value))

        def within(table: Mapping[str, Any]) -> list[Any]:
            return [(name, named(table[name])) for name in names if name in table]

        imported = within({name: sys.modules[name] for name in function.__code__.co_names if name in sys.modules})
        return self._address(function.__code__), own, list(map(named, cells)), within(scope), imported
