"""The checks that training's settings share."""

import math
from collections.abc import Mapping
from typing import Any

from syftnode.protocol.errors import TrainingError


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
