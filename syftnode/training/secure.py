"""An update as the vector of a secure sum, and back."""

import numpy as np
import torch

from syftnode.training.updates import Update


def vector_length(template: Update) -> int:
    return sum(tensor.numel() for tensor in template.tensors()) + 1


def to_arrays(update: Update, weight: int) -> list[np.ndarray]:
    """For `SumSite.mask`, with the same weight. The last value adds up to the number of rows, whatever the weights."""
    return [*(tensor.detach().cpu().numpy() for tensor in update.tensors()), np.array([update.count / weight])]


def mean_from_sum(template: Update, total: np.ndarray, weight: int) -> Update:
    """The weighted mean, in the template's form, from what `SumCoordinator.finish` gives. It overwrites `total`."""
    count, likes = float(total[-1]), template.tensors()
    parts = torch.from_numpy(total[:-1]).div_(weight).split([like.numel() for like in likes])
    means = [part.view(like.shape).to(like.dtype, copy=True) for part, like in zip(parts, likes, strict=True)]
    return template.with_tensors(round(count), means)
