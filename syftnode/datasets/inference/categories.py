"""A category from text. Case, stray spaces and a closing full stop do not make another level."""

import re
from collections import Counter
from typing import Any

import numpy as np

from syftnode.datasets.contents import NO_LEVEL, Column
from syftnode.datasets.inference.cells import Distinct, Problem
from syftnode.datasets.labels import Classes

# What a spreadsheet shows for an error, and question marks. A dash stays a level, as it may mean "negative".
_GAP = re.compile(r"#(NAME\?|[A-Z/0]+!)|\?+|\.*")
_WHOLE = re.compile(r"-?[0-9]+(\.0)?")
_GENOTYPE = re.compile(r"([a-z])/?\1", re.IGNORECASE)


def category(name: str, distinct: Distinct, shape: Any = -1) -> tuple[Column, list[Problem]]:
    spellings: list[str] = distinct.cells.to_pylist()
    if all(map(_WHOLE.fullmatch, spellings)):  # pandas writes 2.0 for 2 as soon as the column has a gap.
        spellings = [text.partition(".")[0] for text in spellings]
    are_levels = [not _GAP.fullmatch(text) for text in spellings]
    labels = [text for text, is_level in zip(spellings, are_levels, strict=True) if is_level]
    classes, places = Classes(labels), np.full(len(spellings), NO_LEVEL, np.int32)
    places[are_levels] = classes.encode(labels)
    values = distinct.spread(places, NO_LEVEL)

    pairs = Counter(text.lower() for text in labels if _GENOTYPE.fullmatch(text))
    clashing = np.array([pairs[text.lower()] > 1 for text in spellings], bool)
    cause = "levels that differ only in case, like the genotypes Aa and aa, would be one; rename them with --replace"
    problems = Problem.where(name, distinct.spread(clashing, False), cause)
    return Column(name, "category", values.reshape(shape), int((values == NO_LEVEL).sum()), classes.names), problems
