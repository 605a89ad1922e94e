"""Ways to split one dataset's rows among simulated sites. Each gives every row to one site, as a tensor of indices."""

import numpy as np
import torch

from syftnode.protocol.checks import check_number, check_whole
from syftnode.protocol.errors import TrainingError

_DRAWS = 100


def split_iid(rows: int, sites: int, *, seed: int | None = None) -> list[torch.Tensor]:
    """At random, in parts whose sizes differ by at most one."""
    check_whole("sites", sites, 1, rows)
    return [torch.from_numpy(part) for part in np.array_split(np.random.default_rng(seed).permutation(rows), sites)]


def split_dirichlet(
    targets: torch.Tensor, sites: int, alpha: float = 0.5, *, min_rows: int = 1, seed: int | None = None
) -> list[torch.Tensor]:
    """Each class in shares that are drawn from Dirichlet(alpha): the smaller alpha, the more the sites differ.

    The shares are drawn again until every site has `min_rows`.
    """
    check_whole("min_rows", min_rows, 1)
    check_whole("sites", sites, 1, len(targets) // min_rows)
    check_number("alpha", alpha, 1e-6)
    generator = np.random.default_rng(seed)
    classes = _rows_by_class(targets, generator)
    sizes = np.array([len(rows) for rows in classes])
    for _ in range(_DRAWS):
        ends = np.rint(generator.dirichlet([alpha] * sites, len(classes)).cumsum(1) * sizes[:, None]).astype(int)
        if np.diff(ends.sum(0), prepend=0).min() >= min_rows:
            pieces = [np.split(rows, cuts[:-1]) for rows, cuts in zip(classes, ends, strict=True)]
            return [_shuffled(list(own), generator) for own in zip(*pieces, strict=True)]
    raise TrainingError(f"no random split gave each of {sites} sites {min_rows} rows; raise alpha, or use fewer sites")


def split_by_label(
    targets: torch.Tensor, sites: int, labels_per_site: int = 2, *, seed: int | None = None
) -> list[torch.Tensor]:
    """Each site gets rows of exactly `labels_per_site` classes, and the sites that hold a class share it evenly."""
    check_whole("sites", sites, 1, len(targets))
    generator = np.random.default_rng(seed)
    classes = _rows_by_class(targets, generator)
    check_whole("labels_per_site", labels_per_site, -(-len(classes) // sites), len(classes))
    holders: list[list[int]] = [[] for _ in classes]
    for site in range(sites):
        by_use = np.lexsort((generator.random(len(classes)), np.array([len(held) for held in holders])))
        for label in by_use[:labels_per_site]:
            holders[label].append(site)
    pieces: list[list[np.ndarray]] = [[] for _ in range(sites)]
    for rows, held in zip(classes, holders, strict=True):
        if len(rows) < len(held):
            raise TrainingError(f"a class of {len(rows)} rows cannot be shared by {len(held)} sites; use fewer sites")
        for site, piece in zip(held, np.array_split(rows, len(held)), strict=True):
            pieces[site].append(piece)
    return [_shuffled(own, generator) for own in pieces]


def _rows_by_class(targets: torch.Tensor, generator: np.random.Generator) -> list[np.ndarray]:
    labels = torch.as_tensor(targets).cpu().numpy()
    if labels.size != len(labels) or (labels.dtype.kind == "f" and (labels != np.rint(labels)).any()):
        raise TrainingError("this split needs one class for each row; use split_iid for other targets")
    shuffled = generator.permutation(len(labels))
    order = shuffled[np.argsort(labels.reshape(-1)[shuffled], kind="stable")]
    return np.split(order, np.unique(labels, return_counts=True)[1].cumsum()[:-1])


def _shuffled(pieces: list[np.ndarray], generator: np.random.Generator) -> torch.Tensor:
    return torch.from_numpy(generator.permutation(np.concatenate(pieces)))
