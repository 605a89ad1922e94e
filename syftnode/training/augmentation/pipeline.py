"""An augmentation as a whole: how it travels, what it is called, and how it is applied to a batch."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any

import msgspec
import torch
from msgspec import Meta

from syftnode.plans.interpreter import Call
from syftnode.protocol.checks import read_message
from syftnode.protocol.errors import TrainingError
from syftnode.serde.memory import bytes_of
from syftnode.tensors.programs import Plan
from syftnode.training.augmentation.choice import MAX_STEPS, Steps, every_step
from syftnode.training.augmentation.framing import Flip, RandomCrop, RandomResizedCrop
from syftnode.training.augmentation.function import Function
from syftnode.training.augmentation.images import Images
from syftnode.training.augmentation.step import Step, run
from syftnode.training.augmentation.warping import Affine

Tensor = torch.Tensor

_MALFORMED = "the augmentation is malformed"
_MOVING = (Affine, Flip, RandomCrop, RandomResizedCrop)
_BLOCK_VALUES = 1 << 19
"""A CPU takes this many values through all the steps at a time, so that they stay in its cache."""


class _Value(msgspec.Struct, forbid_unknown_fields=True):
    steps: Annotated[Steps, Meta(max_length=MAX_STEPS)] = ()
    plan: Any = None
    names: Annotated[tuple[Annotated[str, Meta(max_length=200)], ...], Meta(max_length=100)] = ()


class Augmentation:
    """Either steps, or a user's function."""

    def __init__(self, steps: Sequence[Step] = (), function: Function | None = None) -> None:
        self.steps, self._function = tuple(steps), function
        if sum(1 for _ in every_step(steps)) > MAX_STEPS:
            raise TrainingError(f"an augmentation can have {MAX_STEPS} steps; use fewer transforms")

    def to_value(self) -> dict[str, Any]:
        if self._function:
            return {"plan": self._function.plan, "names": self._function.names}
        return {"steps": msgspec.to_builtins(self.steps)}

    @classmethod
    def from_value(cls, value: Any) -> "Augmentation":
        try:
            given = read_message(value, _Value, _MALFORMED)
        except RecursionError:
            raise TrainingError(f"{_MALFORMED} (it is nested too deep)") from None
        if given.plan is None and not given.names:
            return cls(given.steps)
        if given.steps or not (isinstance(given.plan, Plan) and given.plan.is_built and given.names):
            raise TrainingError(f"{_MALFORMED} (it has either steps, or a plan and its inputs' names)")
        return cls(function=Function(given.plan, given.names))

    @property
    def plans(self) -> list[Plan]:
        return [self._function.plan] if self._function else []

    @cached_property
    def digest(self) -> str:
        """A hash of all that it computes, with the values of a plan's state."""
        facts = self.steps, self._function and self._function.names, [plan.digest for plan in self.plans]
        digest = hashlib.sha256(msgspec.json.encode(facts))
        for tensor in (each for plan in self.plans for each in plan.state_tensors()):
            digest.update(bytes_of(tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()))
        return digest.hexdigest()

    @property
    def words(self) -> str:
        """None of it is the client's text."""
        if self._function:
            return "a function of the user's own"
        return ", ".join(dict.fromkeys(step.words for step in every_step(self.steps) if step.words)) or "no change"

    def fixed(self, centred: bool = False) -> "Augmentation | None":
        """The steps that draw nothing, which validation and evaluation also apply.

        With `centred`, images come out in the size that they have in training: a RandomCrop becomes a CenterCrop,
        and a RandomResizedCrop a Resize.
        """
        steps = [
            each for step in self.steps for each in ((step.centred() if centred else ()) if step.draws else [step])
        ]
        return Augmentation(steps) if steps else None

    @torch.no_grad()
    def __call__(
        self, data: Mapping[str, Tensor], targets: Tensor, call: Call | None = None, private: bool = False
    ) -> tuple[dict[str, Tensor], Tensor]:
        """The batch is not written to. `call` runs a plan's operator off the CPU.

        With `private`, a row on which a function fails becomes NaN, or 0 where it holds integers.
        """
        if self._function:
            return self._function(data, targets, call, private)
        if not self.steps:
            return dict(data), targets
        images = Images.among(data, targets)
        if targets.dim() > 2 and images.masks is None and any(isinstance(s, _MOVING) for s in every_step(self.steps)):
            raise TrainingError(
                "the targets look like masks of another size than the images, so they cannot be flipped, cut or turned "
                "alike; write the augmentation as a function (x, y) -> (x, y)"
            )
        values = sum(each.shape[1:].numel() for each in images.tensors)
        size = max(1, _BLOCK_VALUES // max(1, values) if targets.is_cpu else images.rows)
        blocks = (images.block(start, start + size) for start in range(0, max(1, images.rows), size))
        inputs, masks = Images.joined([run(self.steps, block) for block in blocks])
        changed = {name: each.contiguous() for name, each in inputs.items()}
        return {**data, **changed}, targets if masks is None else masks.contiguous()
