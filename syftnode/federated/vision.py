"""Reads torchvision's transforms as steps that a site can run. It knows them by name, and imports no torchvision."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from torch import nn

from syftnode.protocol.checks import read_message
from syftnode.protocol.errors import TrainingError
from syftnode.training.augmentation.choice import Choice, Steps
from syftnode.training.augmentation.colour import ColorJitter, Grayscale
from syftnode.training.augmentation.damage import Erase, GaussianBlur, GaussianNoise
from syftnode.training.augmentation.framing import CenterCrop, Flip, Pad, RandomCrop, RandomResizedCrop, Resize
from syftnode.training.augmentation.step import Step
from syftnode.training.augmentation.values import Normalize, ToDtype, WithChannels
from syftnode.training.augmentation.warping import Affine

_LISTS = (list, tuple, nn.Sequential, nn.ModuleList)
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


def is_torchvision(code: Any) -> bool:
    """Whether it is one of its transforms, or a list that has one."""
    if type(code) in _LISTS:
        return any(map(is_torchvision, code))
    return type(code).__module__.startswith("torchvision.transforms")


def _items(value: Any) -> tuple[Any, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    items = value if isinstance(value, list | tuple) else () if value is None else (value,)
    return tuple(each.item() if hasattr(each, "item") else each for each in items)


def _pair(value: Any) -> Any:
    items = _items(value)
    return items * 2 if len(items) == 1 else items or None


def _for_images_and_masks(setting: Any) -> tuple[Any, Any]:
    """A setting may be a dict by the type of the input."""
    if not isinstance(setting, Mapping):
        return setting, setting
    named = {getattr(key, "__name__", key): value for key, value in setting.items()}
    images = next((named[key] for key in ("Image", "Tensor", "others") if key in named), None)
    return images, named.get("Mask", named.get("others"))


def _fills(transform: Any) -> tuple[tuple[float, ...], float]:
    images, masks = map(_items, _for_images_and_masks(transform.fill))
    return images, masks[0] if len(masks) == 1 else 0


def _filter(transform: Any) -> Any:
    given = getattr(transform.interpolation, "value", transform.interpolation)
    return _PILLOW_FILTERS.get(given, given)


def _sometimes(chance: float, *steps: Any) -> Choice:
    return Choice(((chance, steps), (1 - chance, ())))


def _pad(transform: Any) -> Pad:
    sides: Any = _items(transform.padding) or (0,)
    left, top, right, bottom = sides * (4 // len(sides))
    return Pad((left, right, top, bottom), transform.padding_mode, *_fills(transform))


def _random_crop(transform: Any) -> Step:
    padding = _pad(transform)
    if ".v2" in type(transform).__module__ and transform.padding:  # It has put them in torch's order already.
        padding = msgspec.structs.replace(padding, sides=_items(transform.padding))
    return RandomCrop(_pair(transform.size), padding, bool(transform.pad_if_needed))


def _resize(transform: Any) -> Step:
    sides: Any = _items(transform.size)
    size = sides[0] if len(sides) == 1 else sides or None
    return Resize(size, transform.max_size, _filter(transform), bool(transform.antialias))


def _resized_crop(transform: Any) -> Step:
    size, area, aspect = map(_pair, (transform.size, transform.scale, transform.ratio))
    return RandomResizedCrop(size, area, aspect, _filter(transform), bool(transform.antialias))


def _rotation(transform: Any) -> Step:
    if transform.expand:
        raise TrainingError("RandomRotation with expand=True gives each row another size; Pad before it instead")
    low, high = _pair(transform.degrees)  # Unlike RandomAffine's, they are anticlockwise.
    return Affine((-high, -low), _filter(transform), *_fills(transform), _pair(transform.center))


def _affine(transform: Any) -> Step:
    shift, scale = _pair(transform.translate) or (0, 0), _pair(transform.scale) or (1, 1)
    shear: Any = (*_items(transform.shear), 0, 0, 0, 0)[:4]
    centre = _pair(transform.center)
    return Affine(_pair(transform.degrees), _filter(transform), *_fills(transform), centre, shift, scale, shear)


def _blur(transform: Any) -> Step:
    across, down = _pair(transform.kernel_size)
    return GaussianBlur((down // 2, across // 2), _pair(transform.sigma))


def _erasing(transform: Any) -> Step:
    value = None if transform.value is None or isinstance(transform.value, str) else _items(transform.value)
    return _sometimes(transform.p, Erase(_pair(transform.scale), _pair(transform.ratio), value))


def _to_dtype(transform: Any) -> Step:
    names: list[Any] = [each and str(each).removeprefix("torch.") for each in _for_images_and_masks(transform.dtype)]
    mask_dtype = names[1] if isinstance(transform.dtype, Mapping) else None
    return ToDtype(names[0], bool(getattr(transform, "scale", True)), mask_dtype)


def _choice(transform: Any) -> Step:
    weights = _items(transform.p) or (1,) * len(transform.transforms)
    return Choice(tuple(zip(weights, map(steps_of, transform.transforms), strict=True)))


_READERS: dict[str, Callable[[Any], Step]] = {
    "RandomHorizontalFlip": lambda each: _sometimes(each.p, Flip(-1)),
    "RandomVerticalFlip": lambda each: _sometimes(each.p, Flip(-2)),
    "RandomCrop": _random_crop,
    "CenterCrop": lambda each: CenterCrop(_pair(each.size)),
    "RandomResizedCrop": _resized_crop,
    "Resize": _resize,
    "Pad": _pad,
    "RandomRotation": _rotation,
    "RandomAffine": _affine,
    "ColorJitter": lambda each: ColorJitter(*map(_pair, (each.brightness, each.contrast, each.saturation, each.hue))),
    "Grayscale": lambda each: Grayscale(each.num_output_channels),
    "RandomGrayscale": lambda each: _sometimes(each.p, Grayscale(None)),
    "GaussianBlur": _blur,
    "GaussianNoise": lambda each: GaussianNoise(*_items([each.mean, each.sigma, bool(each.clip)])),
    "RandomErasing": _erasing,
    "Normalize": lambda each: Normalize(_items(each.mean), _items(each.std)),
    "ToDtype": _to_dtype,
    "ConvertImageDtype": _to_dtype,
    "ToImage": lambda each: WithChannels(),
    "PILToTensor": lambda each: WithChannels(),
    "RandomApply": lambda each: _sometimes(each.p, *steps_of(each.transforms)),
    "RandomChoice": _choice,
}


def steps_of(code: Any) -> Steps:
    """Checked as a site will check them."""
    if type(code) in _LISTS:
        return tuple(step for each in code for step in steps_of(each))
    name = getattr(code, "__name__", type(code).__name__)
    known = name if is_torchvision(code) else None
    if known in ("Identity", "ToPureTensor") or type(code) is nn.Identity:
        return ()
    if known == "Compose":
        return steps_of(list(code.transforms))
    if known == "ToTensor":
        raise TrainingError(
            "ToTensor converts PIL images, and a site's images are tensors already; "
            "write v2.ToDtype(torch.float32, scale=True) in its place"
        )
    if known not in _READERS:
        raise TrainingError(
            f"a site cannot run {name} among torchvision's transforms; leave it out, or write the whole as one "
            f"function in torch's operators. A site can run {', '.join(sorted(_READERS))}"
        )
    step = msgspec.to_builtins(_READERS[known](code), enc_hook=float)
    return read_message([step], Steps, f"{name} has a setting that a site does not take")
