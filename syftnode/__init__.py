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
        if name not in (*__dir__(), "__all__"):
            raise AttributeError(f"module 'syftnode' has no attribute {name!r}")
        globals()[name] = __dir__() if name == "__all__" else getattr(importlib.import_module("syftnode.api"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        names = vars(importlib.import_module("syftnode.api"))
        return ["local_worker", *(name for name in names if not name.startswith("_"))]
