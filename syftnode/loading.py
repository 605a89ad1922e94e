"""Imports a large package quickly."""

import gc
import importlib
from types import ModuleType


def load(name: str) -> ModuleType:
    """Collecting garbage meanwhile would free nothing, and would walk all of torch's objects, perhaps several times."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        if was_collecting:
            gc.enable()
