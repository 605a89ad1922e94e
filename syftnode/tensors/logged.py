"""LoggingTensor, the model for a custom kind."""

import logging
from collections.abc import Sequence
from typing import Any

from syftnode.ops.allowlist import Operator
from syftnode.tensors.kind import TensorKind

logger = logging.getLogger("syftnode.tensors")


class LoggingTensor(TensorKind):
    """Logs each operator with its tensors' shapes, and never a value, to the logger `syftnode.tensors` at INFO."""

    transparent = True

    @classmethod
    def apply(cls, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        logger.info("%s on %s", op, ", ".join(str(tuple(layer.shape)) for layer in cls.among(args, kwargs)))
        return super().apply(op, args, kwargs)
