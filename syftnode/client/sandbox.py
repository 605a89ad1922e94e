"""Ready-made workers to play with."""

import csv
from importlib.resources import files
from typing import Any

import torch

from syftnode.client.virtual import TorchHook, VirtualWorker

_NAMES = ("alice", "bob", "andy", "jason", "jon", "theo")


def create_sandbox(namespace: dict[str, Any], verbose: bool = True, download_data: bool = True) -> None:
    """Put six VirtualWorkers, the list `workers` and a `hook` into `namespace`, which is usually `globals()`.

    With `download_data`, each worker gets a sixth of the Wisconsin breast cancer table, which ships with syftnode: as
    the dataset "breast_cancer", and as tensors tagged "#breast_cancer" and either "#data" or "#target".
    """
    hook = TorchHook()
    _, *rows = csv.reader(files("syftnode.samples").joinpath("breast_cancer.csv").read_text().splitlines())
    data = torch.tensor([[float(cell) for cell in row[:-1]] for row in rows])
    targets = torch.tensor([int(row[-1] == "malignant") for row in rows])
    workers = []
    for name, *share in zip(_NAMES, data.tensor_split(len(_NAMES)), targets.tensor_split(len(_NAMES)), strict=True):
        tagged = [part.tag("#breast_cancer", tag) for part, tag in zip(share, ("#data", "#target"), strict=True)]  # type: ignore[attr-defined]
        datasets = {"breast_cancer": share}
        workers.append(
            VirtualWorker(hook, name, tagged, datasets=datasets) if download_data else VirtualWorker(hook, name)
        )
    namespace.update({worker.id: worker for worker in workers}, workers=workers, hook=hook)
    if verbose:
        print(f"Made hook, workers and {', '.join(_NAMES)}.")
