"""Searching several nodes at once."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from syftnode.client.base import BaseWorker
from syftnode.client.datasets import Dataset

_AT_ONCE = 32


def search(nodes: Iterable[BaseWorker], *tags: str | list[str] | tuple[str, ...] | set[str]) -> list[Dataset]:
    """The datasets that have all these tags, or given none all datasets, in the nodes' order. Each has a `.location`.

    The nodes are asked side by side. If one fails, its error is raised, since a shorter list would look complete.
    """

    def ask(node: BaseWorker) -> list[Dataset]:
        if not tags:
            return list(node.datasets.values())
        return [found for found in node.search(*tags) if isinstance(found, Dataset)]

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return [dataset for found in pool.map(ask, nodes) for dataset in found]
