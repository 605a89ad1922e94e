"""PyTorch on data that you cannot see.

The names in `syftnode.api` load on first use, so that the command line and the node process start without torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from syftnode.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if name.startswith("_") and name != "__all__":
            raise AttributeError(f"module 'syftnode' has no attribute {name!r}")
        if name == "serde":  # Our own modules import it this way, and some of them are what the API is made of.
            return importlib.import_module("syftnode.serde")
        api = importlib.import_module("syftnode.api")
        if name not in (*api.__all__, "__all__"):
            raise AttributeError(f"module 'syftnode' has no attribute {name!r}")
        globals()[name] = getattr(api, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return list(importlib.import_module("syftnode.api").__all__)
