"""Checks on the settings that a user gives, and on the messages that a peer sends."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from syftnode.protocol.errors import SyftError, TrainingError

T = TypeVar("T")


def read_message(value: Any, form: type[T], failure: str, error: type[SyftError] = TrainingError) -> T:
    """A decoded value as a struct. The error says `failure`, and then which field is wrong. Tensors are not copied."""
    try:
        return msgspec.convert(value, form, builtin_types=(bytes,))
    except msgspec.ValidationError as cause:
        if isinstance(cause.__cause__, SyftError):  # from the struct's own `__post_init__`
            raise cause.__cause__ from None
        # The text may quote a field's name that the peer made up.
        raise error(f"{failure} ({str(cause)[:200].encode('unicode_escape').decode()})") from None


def check_whole(name: str, value: Any, low: int, high: int = 2**31) -> None:
    if type(value) is not int or not low <= value <= high:
        raise TrainingError(f"{name} must be a whole number from {low} to {high}")


def is_number(value: Any) -> bool:
    return math.isfinite(value) if isinstance(value, float) else type(value) is int and abs(value) < 2**63


def check_number(name: str, value: Any, low: float, high: float = math.inf) -> None:
    if not is_number(value) or not low <= value <= high:
        limits = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise TrainingError(f"{name} must be a finite number {limits}")


def look_up(kind: str, table: Mapping[str, Any], name: Any) -> Any:
    if not isinstance(name, str) or name.lower() not in table:
        raise TrainingError(f"there is no {kind} {str(name)[:80]!r}; choose from {', '.join(table)}")
    return table[name.lower()]
