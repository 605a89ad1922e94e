"""The step that sends each row down one of several lists of steps, and with it the list of all steps."""

from collections.abc import Iterable, Iterator
from typing import Annotated

import torch
from msgspec import Meta

from syftnode.protocol.errors import TrainingError
from syftnode.training.augmentation.colour import ColorJitter, Grayscale
from syftnode.training.augmentation.damage import Erase, GaussianBlur, GaussianNoise
from syftnode.training.augmentation.framing import CenterCrop, Flip, Pad, RandomCrop, RandomResizedCrop, Resize
from syftnode.training.augmentation.images import Images, forms
from syftnode.training.augmentation.step import Amount, RandomStep, Step, run, uniform
from syftnode.training.augmentation.values import Normalize, ToDtype, WithChannels
from syftnode.training.augmentation.warping import Affine

MAX_STEPS, MAX_DEPTH = 100, 5
_SIZING = (CenterCrop, Pad, Resize)


class Choice(RandomStep, frozen=True):
    branches: "Annotated[tuple[tuple[Amount, Steps], ...], Meta(max_length=MAX_STEPS)]"
    """Each with its weight."""

    def __post_init__(self) -> None:
        if not any(weight for weight, _ in self.branches):
            raise TrainingError("RandomChoice needs a transform whose probability is above 0")

    def centred(self) -> tuple[Step, ...]:
        """All branches give one size, so the shortest will do."""
        branch = min((steps for weight, steps in self.branches if weight), key=len)
        return tuple(each for step in branch for each in ((step,) if isinstance(step, _SIZING) else step.centred()))

    def draw(self, rows: int) -> torch.Tensor:
        ends = torch.tensor([weight for weight, _ in self.branches], dtype=torch.float64).cumsum(0)
        return torch.searchsorted(ends / ends[-1], uniform((0, 1), rows), right=True)

    def __call__(self, images: Images) -> Images:
        chosen = self.draw(images.rows)
        # A branch that got no row runs too, so that no error depends on the draws.
        groups = {at: (chosen == at).nonzero().flatten() for at, (weight, _) in enumerate(self.branches) if weight}
        parts = [run(self.branches[at][1], images.take(rows)) for at, rows in groups.items()]
        if any(forms(part.tensors) != forms(parts[0].tensors) for part in parts):
            raise TrainingError(
                "a RandomApply or RandomChoice gives some rows another size or dtype than others, so they cannot "
                "form a batch; move the transform that changes it outside"
            )
        filled = [part for part in parts if part.rows] or parts
        return Images.joined(filled).take(torch.cat(list(groups.values())).argsort())


Steps = tuple[
    Affine
    | CenterCrop
    | Choice
    | ColorJitter
    | Erase
    | Flip
    | GaussianBlur
    | GaussianNoise
    | Grayscale
    | Normalize
    | Pad
    | RandomCrop
    | RandomResizedCrop
    | Resize
    | ToDtype
    | WithChannels,
    ...,
]


def every_step(steps: Iterable[Step], depth: int = 0) -> Iterator[Step]:
    if depth > MAX_DEPTH:
        raise TrainingError(f"an augmentation's random choices can be nested {MAX_DEPTH} deep; flatten them")
    for step in steps:
        yield step
        for _, branch in step.branches if isinstance(step, Choice) else ():
            yield from every_step(branch, depth + 1)
