"""From the names in a PySyft client's commands to functions. A client's string is only ever a key in these tables."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

import torch

from syftnode.compat.worker import fixed, removed
from syftnode.compat.worker.changed import CHANGED
from syftnode.protocol.errors import OperatorNotAllowedError

Function = Callable[..., Any]

_NAMESPACES: dict[str, Any] = {"Tensor": torch.Tensor, "torch": torch, "torch.nn.functional": torch.nn.functional}


def _set_attribute(tensor: torch.Tensor, name: str, value: Any) -> None:
    if name not in ("data", "grad", "requires_grad"):
        raise OperatorNotAllowedError("only a tensor's data, grad and requires_grad can be set")
    setattr(tensor, name, value)


def _not_fixed(_: torch.Tensor) -> None:
    raise OperatorNotAllowedError("the tensor is not in fixed precision")


def _read_tables() -> dict[str, dict[str, Function]]:
    tables: dict[str, dict[str, Function]] = {namespace: {} for namespace in _NAMESPACES}
    namespaces: list[str] = []
    for line in files(__package__).joinpath("names.txt").read_text().splitlines():
        if line.startswith("["):
            namespaces = line.strip("[]").split(", ")
        elif not line.startswith("#"):
            for name in line.split():
                for namespace in namespaces:
                    today = removed.FUNCTIONS.get(name) or getattr(_NAMESPACES[namespace], name, None)
                    tables[namespace][name] = CHANGED[name](today) if name in CHANGED else today  # type: ignore[assignment]
    return tables


_TABLES = _read_tables()
METHODS: dict[str, Function] = {
    **_TABLES.pop("Tensor"),
    # PySyft's own
    "copy": lambda tensor: tensor.clone(memory_format=torch.contiguous_format),
    "fix_prec": fixed.fix,
    "float_prec": _not_fixed,
    "__setattr__": _set_attribute,
}
FUNCTIONS = {
    f"{namespace}.{name}": function for namespace, table in _TABLES.items() for name, function in table.items()
}

# The client takes them for in-place operators and ignores the reply, so `~p` would silently be `p`.
_MISTAKEN = {"__invert__": "p.bitwise_not()", "__int__": "int(p.get())", "__index__": "int(p.get())"}


def find(name: str, is_method: bool) -> Function:
    function = METHODS.get(name) if is_method else FUNCTIONS.get(name.replace("torch.functional.", "torch."))
    if function is not None:
        return function
    if name in _MISTAKEN:
        raise OperatorNotAllowedError(f"PySyft 0.2 discards the result of this operator; write {_MISTAKEN[name]}")
    raise OperatorNotAllowedError(
        "a node runs torch 1.4's methods and functions on dense tensors, and this is not one of them; "
        "compute it another way, or get() the tensor first"
    )


def is_in_place(name: str) -> bool:
    """By the client's own rule for a method, on which it keeps its old pointer."""
    return name.startswith("__i") or (name.endswith("_") and not name.startswith("_"))
