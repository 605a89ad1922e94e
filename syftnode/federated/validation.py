"""Checks a site's update before it is used."""

import math

import torch

from syftnode.protocol.errors import UpdateError
from syftnode.training.updates import STEPS, LocalTerms, StateDict, StateKeys, Update, change_dtype

MAX_COUNT = 2**32
"""More rows than a node can hold."""
_MAX_STEPS = 2.0**40


def update_template(state: StateDict, layout: StateKeys, terms: LocalTerms) -> Update:
    """The names, shapes and dtypes that an update must have, on tensors that hold no memory."""

    def likes(names: tuple[str, ...], *, buffer: bool) -> StateDict:
        return {
            name: torch.empty(state[name].shape, dtype=change_dtype(state[name], buffer=buffer), device="meta")
            for name in names
        }

    parameters = likes(layout.parameters, buffer=False)
    extras = dict(parameters) if terms.control is not None else {}
    if terms.normalize:
        extras[STEPS] = torch.empty((), dtype=torch.float64, device="meta")
    return Update(0, parameters | likes(layout.buffers, buffer=True), extras)


def is_finite(tensor: torch.Tensor) -> bool:
    """A finite sum proves it in one quick pass. If the sum is not finite, it may only have overflowed."""
    return math.isfinite(tensor.sum().item()) or bool(tensor.isfinite().all())


def validate_update(update: Update, template: Update, *, max_count: int = MAX_COUNT) -> None:
    """Raises UpdateError with the reason. Pass the dataset's length as `max_count` where it is known."""
    if type(update.count) is not int or not 0 < update.count <= max_count:
        raise UpdateError(f"its count of rows is not a whole number from 1 to {max_count}")
    for group, likes in ((update.changes, template.changes), (update.extras, template.extras)):
        if not isinstance(group, dict):
            raise UpdateError("it is not a dict of tensors")
        if missing := sorted(likes.keys() - group.keys()):
            raise UpdateError(f"it lacks {missing[0]!r}")
        if len(group) != len(likes):
            raise UpdateError("it holds entries that were not asked for")
        for name, like in likes.items():
            tensor = group[name]
            if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.device.type != "cpu":
                raise UpdateError(f"its {name!r} is not a plain, dense CPU tensor")
            if tensor.shape != like.shape or tensor.dtype != like.dtype:
                raise UpdateError(
                    f"its {name!r} is {tensor.dtype} of shape {tuple(tensor.shape)}, "
                    f"and should be {like.dtype} of shape {tuple(like.shape)}"
                )
            if not is_finite(tensor):
                raise UpdateError(f"its {name!r} holds NaN or infinity; lower the learning rate, or check its data")
    steps = update.extras.get(STEPS)
    if steps is not None and STEPS not in template.changes and not 0 <= steps.item() <= _MAX_STEPS:
        raise UpdateError("its number of optimizer steps is negative or too large")
