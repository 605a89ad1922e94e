"""Turns what a user gives as `augment=` into an Augmentation, and torchvision's `transform=` into a module."""

import inspect
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from syftnode.federated.offsets import DrawnOffsets
from syftnode.federated.vision import is_torchvision, steps_of
from syftnode.protocol.errors import SyftError, TrainingError
from syftnode.protocol.messages import Ref
from syftnode.tensors.programs import Plan
from syftnode.training.augmentation import Augmentation
from syftnode.training.augmentation.function import Function
from syftnode.training.augmentation.images import Images
from syftnode.training.augmentation.step import Step, run

Tensor = torch.Tensor

_TRIAL_ROWS = 4
_WHAT_TO_WRITE = (
    "In an augmentation, write a choice as `torch.where(torch.rand(()) < 0.5, x.flip(-1), x)`, and a crop as "
    "`i, j = torch.randint(9, (2,))` and `x[..., i : i + 24, j : j + 24]`; or pass torchvision's transforms themselves"
)


def _takes_targets(code: Any, inputs: int) -> bool:
    if isinstance(code, Plan) and code.is_built:
        return len(code.program.inputs) > inputs
    function = (code._function or code.forward) if isinstance(code, Plan) else getattr(code, "forward", code)
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # One of torch's own functions has no signature.
        return False
    positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD and each.name != "state"]
    return len(positional) > 1 and (positional[1].default is positional[1].empty or positional[1].default is None)


class _Augment(nn.Module):
    """The user's code, as a function from the inputs and the targets to the same."""

    def __init__(self, code: Any, names: Sequence[str]) -> None:
        super().__init__()
        self.__name__ = "augment"
        self.code, self._names, self._takes_targets = code, list(names), _takes_targets(code, len(names))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        *inputs, targets = tensors
        is_named = self._names != [""]
        data: Any = dict(zip(self._names, inputs, strict=True)) if is_named else inputs[0]
        with DrawnOffsets():
            pair = self.code(data, targets) if self._takes_targets else (self.code(data), targets)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TrainingError("an augmentation that takes (x, y) must return both")
        data, targets = pair
        found = data if is_named else {"": data}
        if not isinstance(found, Mapping) or found.keys() != {*self._names}:
            raise TrainingError(f"the augmentation must return x as it gets it, a dict with the keys {self._names}")
        results = *(found[name] for name in self._names), targets
        if not all(isinstance(each, Tensor) for each in results):
            raise TrainingError("the augmentation must return tensors: x from x, or (x, y) from (x, y)")
        return results


def _passes_through_torchvision(error: BaseException | None) -> bool:
    if error is None:
        return False
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    is_inside = any(name.startswith("torchvision.transforms") for name in modules)
    return is_inside or _passes_through_torchvision(error.__cause__ or error.__context__)


def _why_untraced(module: nn.Module, row: Sequence[Tensor], error: SyftError) -> TrainingError:
    try:
        module(*(each.clone() for each in row))
    except SyftError as own:
        return TrainingError(str(own))
    except Exception as own:
        return _fails(own, row)
    if _passes_through_torchvision(error):
        return TrainingError(
            "the augmentation calls a torchvision transform, which cannot be traced inside a function; pass the "
            "transform itself, as in augment=v2.Compose([...]), which also acts on masks"
        )
    cause = str(error).removeprefix("cannot build the plan 'augment': ").partition("; ")[0]
    return TrainingError(f"the augmentation cannot be traced: {cause}. {_WHAT_TO_WRITE}")


def _fails(error: Exception, batch: Sequence[Tensor]) -> TrainingError:
    *data, targets = (f"{str(each.dtype).removeprefix('torch.')}{list(each.shape)}" for each in batch)
    return TrainingError(
        f"the augmentation fails on the sites' rows, with x as {', '.join(data)} and y as {targets}: "
        f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    )


def _traced(code: Any, data: Mapping[str, Tensor], targets: Tensor) -> Function:
    if not callable(code):
        raise TrainingError(
            "augment must be one function (x, y) -> (x, y), or torchvision's transforms, alone or in a list"
        )
    module, row = _Augment(code, list(data)), [each[:1].clone() for each in (*data.values(), targets)]
    try:
        plan = Plan.from_module(module, *row)
    except SyftError as error:
        raise _why_untraced(module, row, error) from error
    operations = (each for route in plan.program.routes for each in route.operations)
    if any(each.name.startswith("randperm") and isinstance(each.args[0], Ref) for each in operations):
        raise TrainingError(
            "an augmentation that draws sees one row at a time, so it cannot shuffle or mix rows as MixUp does; "
            "leave that part out"
        )
    return Function(plan, list(data))


def augmentation_of(code: Any, data: Mapping[str, Tensor], targets: Tensor) -> Augmentation:
    """`data` and `targets` are a made-up batch in the stored forms. A model's only input has the name ""."""
    with torch.random.fork_rng(devices=[]):
        if is_torchvision(code):
            augmentation = Augmentation(steps_of(code))
        else:
            augmentation = Augmentation(function=_traced(code, data, targets))
        *batch, targets = (torch.cat([each[:1]] * _TRIAL_ROWS) for each in (*data.values(), targets))
        try:
            augmentation(dict(zip(data, batch, strict=True)), targets)
        except TrainingError:
            raise
        except Exception as error:
            raise _fails(error, [*batch, targets]) from error
    return augmentation


class Transforms(nn.Module):
    """Steps that draw nothing, on one input or on a dict of them."""

    def __init__(self, steps: Sequence[Step]) -> None:
        super().__init__()
        self._steps = tuple(steps)

    def forward(self, data: Any) -> Any:
        if isinstance(data, Mapping):
            return {**data, **run(self._steps, Images.among(data)).inputs}
        return self.forward({"": data})[""]


def _first_random(code: Any) -> str:
    parts = code.transforms if type(code).__name__ == "Compose" else code if hasattr(code, "__iter__") else ()
    drawing = (each for each in parts if any(step.draws for step in steps_of(each)))
    return next(map(_first_random, drawing), type(code).__name__)


def as_module(code: Any) -> nn.Module | None:
    """torchvision's transforms as a module that can be traced, or None if `code` is something else."""
    if not is_torchvision(code):
        return None
    steps = steps_of(code)
    if any(step.draws for step in steps):
        raise TrainingError(
            f"{_first_random(code)} is random, and transform= also runs in evaluation; pass the transforms as "
            "augment=, which draws in training only"
        )
    return Transforms(steps)
