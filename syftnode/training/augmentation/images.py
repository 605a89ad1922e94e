"""The part of a batch that steps act on: its images, and its targets if they are masks."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch

from syftnode.protocol.errors import TrainingError

Tensor = torch.Tensor
Change = Callable[[Tensor], Tensor]

_WIDER = {torch.uint16: torch.int32, torch.uint32: torch.int64}  # Few kernels take these.


def _applied(change: Change, tensor: Tensor) -> Tensor:
    wider = _WIDER.get(tensor.dtype)
    return change(tensor) if wider is None else change(tensor.to(wider)).to(tensor.dtype)


def rows_of(tensor: Tensor, rows: Tensor) -> Tensor:
    """`rows` has none twice. The result may be the tensor itself."""
    if len(rows) == len(tensor) and rows.tolist() == list(range(len(rows))):
        return tensor
    return _applied(lambda each: each.index_select(0, rows.to(each.device)), tensor)


class Images(NamedTuple):
    """Each input is (rows, channels, height, width), perhaps with a depth after the channels, or with no channels."""

    inputs: dict[str, Tensor]
    masks: Tensor | None = None

    @classmethod
    def among(cls, data: Mapping[str, Tensor], targets: Tensor | None = None) -> "Images":
        """Beside other inputs, one with no channels cannot be told from a sequence, and is not taken for an image."""
        inputs = {name: each for name, each in data.items() if each.dim() >= (3 if len(data) == 1 else 4)}
        if not inputs:
            raise TrainingError(
                "torchvision's transforms act on images, whose rows are (channels, height, width), and the model has "
                "no such input; write a function of the batch instead"
            )
        sizes = [each.shape[-2:] for each in inputs.values()]
        return cls(
            inputs, targets if targets is not None and targets.dim() > 2 and targets.shape[-2:] in sizes else None
        )

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.inputs.values(), *([] if self.masks is None else [self.masks])]

    @property
    def rows(self) -> int:
        return self.tensors[0].shape[0]

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width, for a step that does the same to every input."""
        first, *others = ((each.shape[-2], each.shape[-1]) for each in self.inputs.values())
        if any(each != first for each in others):
            raise TrainingError("the image inputs differ in size, so they cannot be cut or turned alike; Resize first")
        return first

    def moved(self, change: Change, change_masks: Change | None = None) -> "Images":
        """After a change of where the pixels are, which keeps their dtype."""
        masks = None if self.masks is None else _applied(change_masks or change, self.masks)
        return Images({name: _applied(change, each) for name, each in self.inputs.items()}, masks)

    def coloured(self, change: Change) -> "Images":
        """After a change of the images' values. `change` gets each with its channels as dimension 1."""
        inputs = {
            name: change(each) if each.dim() > 3 else change(each.unsqueeze(1)).squeeze(1)
            for name, each in self.inputs.items()
        }
        return Images(inputs, self.masks)

    def block(self, start: int, end: int) -> "Images":
        masks = None if self.masks is None else self.masks[start:end]
        return Images({name: each[start:end] for name, each in self.inputs.items()}, masks)

    def take(self, rows: Tensor) -> "Images":
        return self.moved(lambda tensor: rows_of(tensor, rows))

    @staticmethod
    def joined(parts: Sequence["Images"]) -> "Images":
        first = parts[0]
        if len(parts) == 1:
            return first
        masks = None if first.masks is None else torch.cat([part.tensors[-1] for part in parts])
        return Images({name: torch.cat([part.inputs[name] for part in parts]) for name in first.inputs}, masks)


def forms(tensors: Sequence[Tensor]) -> list[tuple[torch.Size, torch.dtype]]:
    return [(each.shape[1:], each.dtype) for each in tensors]


def per_channel(values: Sequence[float], images: Tensor, what: str) -> Tensor:
    """The values, in a shape that broadcasts over the images."""
    channels = images.shape[1] if images.dim() > 3 else 1
    if len(values) not in (1, channels):
        raise TrainingError(
            f"{what} has {len(values)} values, and the images have {channels} channel{'s' * (channels != 1)}; "
            "give one value, or one for each channel"
        )
    exact = torch.tensor(values, dtype=images.dtype if images.is_floating_point() else torch.float64)
    return exact.to(images.device, images.dtype).view(-1, *[1] * (images.dim() - 2))


def per_row(values: Tensor, images: Tensor) -> Tensor:
    """One number for each row, in a shape that broadcasts over these images of floats."""
    return values.to(images.device, images.dtype).view(-1, *[1] * (images.dim() - 1))


def as_floats(images: Tensor) -> Tensor:
    return images if images.dtype in (torch.float32, torch.float64) else images.float()


def rounded_to(dtype: torch.dtype, values: Tensor) -> Tensor:
    if not dtype.is_floating_point:
        values = values.round() if dtype == torch.bool else values.round().clamp(torch.iinfo(dtype).min, white(dtype))
    return values.to(dtype)


def white(dtype: torch.dtype) -> int:
    return 1 if dtype.is_floating_point or dtype == torch.bool else torch.iinfo(dtype).max
