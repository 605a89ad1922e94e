"""A user's model or transform as a function of one tensor that gives one, which is what a site runs."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from syftnode.protocol.errors import TrainingError
from syftnode.protocol.names import listed
from syftnode.tensors.programs import Plan
from syftnode.training.packing import ONLY, Form, Packing

Tensor = torch.Tensor
Call = Callable[[Tensor], Any]

_SCORES = ("logits", "out")  # as Hugging Face and torchvision name them
_TOKENS = ("input_ids", "attention_mask", "token_type_ids")


def plan_around(code: Any, calling: Callable[[Any], Callable[..., Any]], *example: Tensor) -> Plan:
    """As `Plan.from_module`, for the function that `calling` makes of the code. An earlier trace may serve."""
    from syftnode.plans.tracing.torchscript import as_python

    return Plan._of(code, calling(as_python(code)), example, {}, None, once=True)


def in_words(parts: Mapping[str, Tensor]) -> str:
    forms = {name: f"{str(each.dtype).removeprefix('torch.')}{list(each.shape)}" for name, each in parts.items()}
    return ", ".join(f"{name} as {form}" if name else form for name, form in forms.items())


def _entries(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    return None


class Heads(NamedTuple):
    """Several outputs side by side in one tensor, and how to give them back in the model's own form."""

    kind: type
    keys: tuple[Any, ...]
    packing: Packing

    def rebuilt(self, packed: Tensor) -> Any:
        parts = self.packing.split(packed)
        entries = {key: parts.get(f"[{key}]") for key in self.keys}
        if issubclass(self.kind, tuple | list) and not hasattr(self.kind, "_fields"):
            return tuple(entries.values())
        return self.kind(**entries) if dataclasses.is_dataclass(self.kind) or self.kind.__base__ is tuple else entries


class HeadsLoss(nn.Module):
    def __init__(self, loss: Any, heads: Heads) -> None:
        super().__init__()
        self.__name__, self.loss, self._heads = getattr(loss, "__name__", "loss"), loss, heads

    def forward(self, output: Tensor, targets: Tensor) -> Tensor:
        return self.loss(self._heads.rebuilt(output), targets)


def _arguments(model: nn.Module, names: list[str]) -> tuple[list[str], list[str]]:
    """The inputs that the model gets by position, and those that it gets by keyword."""
    if names == [ONLY]:
        return names, []
    keywords = list(dict.fromkeys(name.partition(".")[0] for name in names))
    if isinstance(model, torch.jit.ScriptModule):
        return [], keywords
    parameters = inspect.signature(model.forward).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if "input_ids" in names and set(names) <= set(_TOKENS) and not takes_any:
        if "input_ids" in parameters:
            return [], [name for name in names if name in parameters]
        needed = sum(each.default is each.empty or "mask" in name for name, each in parameters.items())
        return [name for name in _TOKENS if name in names][:needed], []
    if not takes_any and (unknown := [name for name in keywords if name not in parameters]):
        raise TrainingError(
            f"inputs has {unknown[0]!r}, and the model's forward takes {listed(map(repr, parameters))}; use its names"
        )
    return [], keywords


class ModelCall:
    """With `takes_heads`, the loss is the user's own code, which may take several outputs."""

    def __init__(
        self, model: nn.Module, packing: Packing, precision: torch.dtype, output: str | int | None, takes_heads: bool
    ) -> None:
        self._model, self.packing, self._precision = model, packing, precision
        self._output, self._takes_heads = output, takes_heads
        self._positional, self._keywords = _arguments(model, list(packing.parts))
        self.heads: dict[bool, Heads] = {}
        """By whether the model is training, once it has been traced."""

    def of(self, code: Any) -> Call:
        """`code` is the model, a copy of it, or a function for it."""
        return partial(self._run, code)

    def _run(self, code: Any, batch: Tensor) -> Tensor:
        given: dict[str, Any] = {}
        for name, part in self.packing.split(batch).items():
            if "." in name:
                given.setdefault(name.partition(".")[0], {})[name.partition(".")[2]] = part
            else:
                given[name] = part.to(self._precision) if name and part.is_floating_point() else part
        result = code(*(given[name] for name in self._positional), **{name: given[name] for name in self._keywords})
        if isinstance(result, Tensor):
            return result
        entries = _entries(result) or {}
        tensors = {key: each for key, each in entries.items() if isinstance(each, Tensor)}
        if not tensors:
            raise TrainingError("the model must return a tensor, or a dict, dataclass or tuple that has one")
        names = listed(map(repr, tensors))
        if (output := self._output) is not None:
            key = list(entries)[output] if isinstance(output, int) and abs(output) < len(entries) else output
            if key not in tensors:
                raise TrainingError(f"the model has no output {output!r}; choose from {names}")
            return tensors[key]
        if len(tensors) == 1:
            return tensors.popitem()[1]
        if scores := [key for key in _SCORES[: 2 - self._takes_heads] if key in tensors]:
            return tensors[scores[0]]
        if not self._takes_heads:
            raise TrainingError(
                f"the model returns several tensors; name the one for the loss with TrainConfig(output=...), from "
                f"{names}, or give a loss function of your own, which gets them all"
            )
        return self._packed(type(result), tuple(entries), tensors, batch, getattr(code, "training", None))

    def _packed(
        self, kind: type, keys: tuple[Any, ...], tensors: dict[Any, Tensor], batch: Tensor, training: bool | None
    ) -> Tensor:
        if odd := [key for key, each in tensors.items() if each.shape[:1] != batch.shape[:1]]:
            raise TrainingError(
                f"the model's output {odd[0]!r} has no entry for each row; return it row by row, or name the one for "
                "the loss with TrainConfig(output=...)"
            )
        parts = {f"[{key}]": each for key, each in tensors.items()}
        forms = {name: Form(tuple(map(int, each.shape[1:])), each.dtype) for name, each in parts.items()}
        packing = Packing(forms, Packing.of(parts, torch.float32).dtype)
        self.heads[self._model.training if training is None else training] = Heads(kind, keys, packing)
        return packing.join(parts)


class TransformCall:
    """Several inputs reach a transform as a dict. `packing` is that of its result, once it has run."""

    def __init__(self, packing: Packing) -> None:
        self._given = self.packing = packing

    def of(self, code: Any) -> Call:
        return partial(self._run, code)

    def _run(self, code: Any, batch: Tensor) -> Tensor:
        if self._given.is_plain:
            if not isinstance(result := code(batch), Tensor):
                raise TrainingError("the transform must return one tensor, the model's input")
            return result
        parts = code(self._given.split(batch))
        if not isinstance(parts, Mapping) or not all(isinstance(each, Tensor) for each in parts.values()):
            raise TrainingError("with several inputs the transform gets a dict of tensors by name, and must return one")
        forms = {name: Form(tuple(map(int, each.shape[1:])), each.dtype) for name, each in parts.items()}
        self.packing = Packing(forms, Packing.of(parts, self._given.dtype).dtype)
        return self.packing.join(parts)
