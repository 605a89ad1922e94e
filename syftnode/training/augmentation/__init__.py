"""Augmentation at a site: steps that are plain data, or one plan. `federated/augmenting.py` makes them."""

from syftnode.training.augmentation.pipeline import Augmentation

__all__ = ["Augmentation"]
