"""Text labels as indices into sorted classes."""

from collections.abc import Iterable

import numpy as np

from syftnode.protocol.names import fold_label, tidy


class Classes:
    """The classes among some labels. Each is shown as it was first spelled, and sorted without regard to spelling.

    Case, stray spaces and a closing full stop do not make another class.
    """

    def __init__(self, labels: Iterable[str]) -> None:
        folded = {label: fold_label(label) for label in dict.fromkeys(labels)}
        first_spelling = {key: label for label, key in reversed(folded.items())}
        order = {key: index for index, key in enumerate(sorted(first_spelling))}
        self.names = tuple(tidy(first_spelling[key]) for key in order)
        self._indices = {label: order[key] for label, key in folded.items()}

    def encode(self, labels: Iterable[str]) -> np.ndarray:
        return np.fromiter(map(self._indices.__getitem__, labels), np.int64)
