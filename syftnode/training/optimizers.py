"""Optimizers and learning-rate schedules by name, each from a fixed table."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import optim

from syftnode.protocol.checks import check_number, check_whole, is_number, look_up
from syftnode.protocol.errors import TrainingError

_NAMES = "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD LBFGS Muon NAdam RAdam RMSprop Rprop SGD"
OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {name.lower(): getattr(optim, name) for name in _NAMES.split()}
_CHOSEN_BY_SITE = {"params", "foreach", "fused", "capturable", "differentiable"}
_CHOICES = {"line_search_fn": ("strong_wolfe",), "adjust_lr_fn": ("original", "match_rms_adamw")}
_COUNTS = {"max_iter", "max_eval", "history_size", "ns_steps"}
MAX_INNER_STEPS = 1000
"""For the loops inside one optimizer step. L-BFGS takes 20 by default, and remembers 100."""


def _check_names(owner: str, args: Any, known: Sequence[str], required: Sequence[str] = ()) -> None:
    if not isinstance(args, Mapping) or not set(required) <= args.keys() <= set(known):
        needs = f", and needs {', '.join(required)}" if required else ""
        raise TrainingError(f"{owner} takes only the arguments {', '.join(known)}{needs}")


def make_optimizer(name: str, args: Mapping[str, Any], parameters: Sequence[torch.Tensor]) -> optim.Optimizer:
    build = look_up("optimizer", OPTIMIZERS, name)
    known = {
        key: item.default for key, item in inspect.signature(build).parameters.items() if key not in _CHOSEN_BY_SITE
    }
    _check_names(f"optimizer {name!r}", args, list(known))
    for key, value in args.items():
        if not _fits(key, value, known[key]):
            raise TrainingError(f"{key} of optimizer {name!r} must be finite, and of the same kind as {known[key]!r}")
    try:
        return build(parameters, **{key: tuple(item) if isinstance(item, list) else item for key, item in args.items()})
    except (ValueError, TypeError) as error:
        raise TrainingError(f"optimizer {name!r} does not accept these optimizer_args: {error}") from None


def _fits(key: str, value: Any, default: Any) -> bool:
    if value is None:
        return default is None
    if key in _CHOICES:
        return isinstance(value, str) and value in _CHOICES[key]
    if key in _COUNTS:
        check_whole(key, value, 1, MAX_INNER_STEPS)
    if isinstance(default, tuple):
        if not isinstance(value, tuple | list) or len(value) != len(default):
            return False
        return all(_fits("", *pair) for pair in zip(value, default, strict=True))
    return isinstance(value, bool) if isinstance(default, bool) else is_number(value)


def _step(epoch: int, step_size: int, gamma: float = 0.1) -> float:
    return gamma ** (epoch // step_size)


def _multistep(epoch: int, milestones: Sequence[int], gamma: float = 0.1) -> float:
    return gamma ** sum(epoch >= milestone for milestone in milestones)


def _exponential(epoch: int, gamma: float) -> float:
    return gamma**epoch


def _linear(epoch: int, total_iters: int = 5, start_factor: float = 1 / 3, end_factor: float = 1.0) -> float:
    return start_factor + (end_factor - start_factor) * min(epoch / total_iters, 1)


def _cosine(epoch: int, T_max: int, end_factor: float = 0.0) -> float:
    return end_factor + (1 - end_factor) * (1 + math.cos(math.pi * epoch / T_max)) / 2


SCHEDULES: dict[str, Callable[..., float]] = {
    "step": _step,
    "multistep": _multistep,
    "exponential": _exponential,
    "linear": _linear,
    "cosine": _cosine,
}
"""The learning rate's factor in an epoch, counted over all rounds. It needs no state, so a round can be run again."""


def make_schedule(name: str | None, args: Mapping[str, Any]) -> Callable[[int], float]:
    if name is None:
        if args:
            raise TrainingError(f"schedule_args needs a schedule; choose from {', '.join(SCHEDULES)}")
        return lambda epoch: 1.0
    factor = look_up("schedule", SCHEDULES, name)
    known = list(inspect.signature(factor).parameters.values())[1:]
    required = [item.name for item in known if item.default is item.empty]
    _check_names(f"schedule {name!r}", args, [item.name for item in known], required)
    for key, value in args.items():
        if key == "milestones":
            if not isinstance(value, tuple | list) or len(value) > 1000:
                raise TrainingError("milestones must be a list of at most 1000 epochs")
            for milestone in value:
                check_whole("a milestone", milestone, 0)
        elif key in ("step_size", "total_iters", "T_max"):
            check_whole(key, value, 1)
        else:
            check_number(key, value, 0, 1)
    return lambda epoch: factor(epoch, **args)
