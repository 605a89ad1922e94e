"""The private torch APIs that running a plan needs."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

Observer = Callable[[Any, Sequence[Any], dict[str, Any]], None]


class _Watcher(TorchDispatchMode):
    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self._observer = observer

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._observer(func, args, kwargs or {})
        return func(*args, **kwargs or {})


def watching(observer: Observer | None) -> contextlib.AbstractContextManager[Any]:
    """Calls the observer with each operator that torch runs, after expanding composite ones."""
    return _Watcher(observer) if observer else contextlib.nullcontext()
