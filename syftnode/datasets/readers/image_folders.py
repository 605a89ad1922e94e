"""What the names in a folder of images mean: which are classes, and which mask belongs to which image."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from syftnode.datasets.readers.image_files import split_suffix
from syftnode.protocol.names import fold, tidy

_PASSED_OVER = {
    *("__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "dicomdir"),
    *("@eadir", "$recycle.bin", "system volume information", "lost+found"),
}
_MASK_ENDING = re.compile(r"[-_. ](masks?|seg|segmentation|labels?|gt)$", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"(.*[-_ ])?(masks?|labels?(tr|ts)?|segs?|segmentations?|annotations?|gt|ground.?truths?)")
_SPLIT = re.compile(r"(.*[-_ ])?(train(ing)?|test(ing)?|val(id(ation)?)?|dev|holdout|fold)([-_ ]?(set|data|\d+))?")
_RECORD = re.compile(
    r"\d{3}|^0\d|[,^]|\d[-_.]\d+[-_.]\d|^(p|pt|pat|patient|s|sub|subj|subject|case|id|mrn|study)[\W_]*\d"
)
_SEVERAL_WORDS = re.compile(r"[^\W\d_][ _.-]+[^\W\d_]|[a-z][A-Z]")
_MAX_CLASSES = 20

_OWNERS_WORD = "give --drop label to host the images without labels, or --category label if the folders are classes"


def walk(folder: Path, report: Callable[[str, str], None], skip: Path | None = None) -> list[str]:
    """The files' sorted relative paths, with forward slashes. Links are followed, except back up the tree."""
    root = folder.resolve()
    skipped = skip.resolve() if skip else None
    seen = {root}

    def below(directory: Path, prefix: str, above: set[Path]) -> Iterator[str]:
        try:
            with os.scandir(directory) as entries:
                listed = sorted((entry.name, os.path.isdir(entry)) for entry in entries)
        except OSError:
            report("a folder that cannot be listed; check its path and permissions", prefix or ".")
            return
        for name, is_folder in listed:
            if name.startswith(".") or name.lower() in _PASSED_OVER:
                continue
            if not is_folder:
                yield prefix + name
            elif (real := (directory / name).resolve()) == skipped or real in above:
                continue
            elif real in seen:
                report("a folder that a link makes appear twice; remove the link", prefix + name)
            else:
                seen.add(real)
                yield from below(real, f"{prefix}{name}/", {*above, real, *real.parents})

    return list(below(root, "", {root, *root.parents}))


def _stem(name: str) -> str:
    return split_suffix(name)[0]


def is_mask_name(name: str) -> bool:
    return bool(_MASK_ENDING.search(_stem(name)))


def stray_masks(names: Sequence[str], folders_are_classes: bool) -> list[str]:
    """Those that look like the masks of the others."""
    stems = set(map(_stem, names))
    beside = {name for name in names if is_mask_name(name) and _MASK_ENDING.sub("", _stem(name)) in stems}
    folders = set() if folders_are_classes else {part for name in names for part in name.split("/")[:-1]}
    suspects = {folder for folder in folders if _MASK_FOLDER.fullmatch(fold(folder))}
    return [name for name in names if name in beside or not suspects.isdisjoint(name.split("/")[:-1])]


def match_masks(images: Sequence[str], masks: Sequence[str]) -> list[list[str]]:
    """For each image, the masks that could be its own. One that two images could claim is given to neither."""
    by_path, by_stem = defaultdict(list), defaultdict(list)
    for mask in masks:
        for key in {_stem(mask), _MASK_ENDING.sub("", _stem(mask))}:
            by_path[key].append(mask)
            by_stem[key.rpartition("/")[2]].append(mask)

    def candidates(image: str) -> list[str]:
        parts = _stem(image).split("/")
        paths = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((by_path[path] for path in paths if path in by_path), by_stem.get(_stem(image), []))

    matches, claims = list(map(candidates, images)), defaultdict(set)
    for image, found in zip(images, matches, strict=True):
        for mask in found:
            claims[mask].add(image)
    return [[mask for mask in found if len(claims[mask]) == 1] for found in matches]


def doubt_about_classes(names: Sequence[str], patients: Sequence[str | None], confirmed: bool) -> str | None:
    """Why the top folders may not be classes, and the way out. `confirmed` is the owner's word that they are."""
    if loose := [name for name in names if "/" not in name]:
        return (
            f"some images, such as {loose[0]!r}, lie beside the folders and so have no class; move them into one, or "
            "give --drop label to host all the images without labels"
        )
    folders: dict[str, set[str | None]] = defaultdict(set)
    for name, patient in zip(names, patients, strict=True):
        folders[name.partition("/")[0]].add(patient)
    if not all(map(tidy, folders)):
        return "a folder's name is blank; rename it, or give --drop label to host the images without labels"
    is_split = any(_SPLIT.fullmatch(fold(folder)) for folder in folders)
    is_nested = any(name.count("/") > 1 for name in names)
    if (is_split and (is_nested or not confirmed)) or (len(folders) == 1 and not confirmed):
        return (
            f"the top folders, such as {next(iter(folders))!r}, group the images but are not classes; host each as a "
            "dataset of its own, or give --drop label to host all the images without labels"
        )
    if confirmed:
        return None
    if any(None not in found and len(found) == 1 for found in folders.values()):
        return f"a folder's DICOM files all have the same PatientID, so its name may be a patient's; {_OWNERS_WORD}"
    if (
        len(folders) > _MAX_CLASSES
        or any(_RECORD.search(fold(folder)) for folder in folders)
        or 2 * sum(bool(_SEVERAL_WORDS.search(folder)) for folder in folders) > len(folders)
    ):
        return f"the folders' names may be patients' names or numbers, and class names are published; {_OWNERS_WORD}"
    return None
