"""The table of FixedPrecisionTensor, by family of operator. Importing this fills it."""

from syftnode.tensors.fixed.rules import (
    arithmetic,
    functions,
    layers,
    losses,
    movement,
    normalisation,
    ordering,
    tensors,
)

__all__ = ["arithmetic", "functions", "layers", "losses", "movement", "normalisation", "ordering", "tensors"]
