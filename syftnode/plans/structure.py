"""Nested lists, tuples and dicts with a Ref in the place of each tensor: how a plan takes and returns its values."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from syftnode.protocol.errors import PlanError
from syftnode.protocol.messages import Ref
from syftnode.serde.tensors import RETURN_TYPES

_NAMED_RESULTS = frozenset(RETURN_TYPES.values())


def fill(template: Any, change: Callable[[Any], Any]) -> Any:
    """The same nesting around `change` of each leaf. Other kinds of mapping and tuple become plain ones."""
    kind = type(template)
    if kind is Ref:
        return change(template)
    if isinstance(template, Mapping):
        return {key: fill(item, change) for key, item in template.items()}
    if isinstance(template, list | tuple):
        items = [fill(item, change) for item in template]
        return items if isinstance(template, list) else kind(items) if kind in _NAMED_RESULTS else tuple(items)
    return change(template)


def leaves(value: Any) -> Iterator[Any]:
    if type(value) is not Ref and isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(item)
    else:
        yield value


def take_apart(value: Any, is_hole: Callable[[Any], bool]) -> tuple[Any, list[Any]]:
    """A template whose Refs count from 0, and the leaves that they stand for."""
    found: list[Any] = []

    def refer(leaf: Any) -> Any:
        if not is_hole(leaf):
            return leaf
        found.append(leaf)
        return Ref(len(found) - 1)

    return fill(value, refer), found


def put_together(template: Any, values: Any) -> Any:
    if type(template) is Ref:
        return values[template.id]
    return fill(template, lambda leaf: values[leaf.id] if type(leaf) is Ref else leaf)


def match(template: Any, value: Any, found: list[Any], where: str) -> None:
    """Put each of the value's tensors at its place in `found`. All else must be as the template has it."""
    if type(template) is Ref:
        found[int(template.id)] = value
    elif isinstance(template, dict):
        if not isinstance(value, Mapping) or set(value) != set(template):
            raise PlanError(f"{where} must have the keys {list(template)}, as when the plan was built")
        for key, item in template.items():
            match(item, value[key], found, f"{where}[{key!r}]")
    elif isinstance(template, list | tuple):
        if not isinstance(value, list | tuple) or len(value) != len(template):
            raise PlanError(f"{where} must be a sequence of length {len(template)}, as when the plan was built")
        for index, item in enumerate(template):
            match(item, value[index], found, f"{where}[{index}]")
    elif isinstance(value, torch.Tensor) or repr(value) != repr(template):
        raise PlanError(f"{where} was {template!r} when the plan was built, and is fixed; to vary it, use a tensor")
