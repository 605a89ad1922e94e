"""A mock for a dataset whose owner gave none. It is made in a user's worker, which has only the published schema."""

import math
import zlib
from typing import Any

import numpy as np

from syftnode.datasets.labels import Labels
from syftnode.datasets.schema import About, Field, column_dtype, fields_of

_ROWS, _MIN_ROWS, _BYTES = 200, 2, 1 << 20
_GAP_EVERY = 10
_FIRST_DAY, _DAYS = 18_262, 5 * 365  # from the start of 2020
_WORDS = ("this", "note", "is", "made", "up", "and", "no", "word", "of", "it", "comes", "from", "a", "real", "row")


def _draws(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def _cycled(draws: np.random.Generator, choices: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Each choice occurs, if there is room."""
    return draws.permutation(np.resize(np.asarray(choices), math.prod(shape))).reshape(shape)


def mock_rows(about: About) -> int:
    row_bytes = sum(
        math.prod(each["shape"][1:]) * np.dtype(each["dtype"]).itemsize for each in about["tensors"].values()
    )
    return max(_MIN_ROWS, min(_ROWS, _BYTES // max(1, row_bytes)))


def made_up_column(field: Field, rows: int) -> np.ndarray:
    """Nothing is published of a number's scale, so all lie between 1 and 100."""
    draws = _draws(field.name)
    if field.type == "category":
        values = _cycled(draws, range(max(1, len(field.levels))), (rows,))
    elif field.type == "date":
        values = _FIRST_DAY + draws.integers(_DAYS, size=rows)
    else:
        values = _cycled(draws, field.levels, (rows,)) if field.levels else draws.uniform(1, 100, rows).round(1)
    values = values.astype(column_dtype(field))
    if field.gaps:
        values[draws.permutation(rows)[::_GAP_EVERY]] = np.nan
    return values


def made_up_texts(field: Field, rows: np.ndarray) -> list[str | None]:
    """A row has the same words whenever it is read."""

    def text(row: int) -> str:
        draws = _draws(f"{field.name} {row}")
        return " ".join(draws.choice(_WORDS, draws.integers(3, 30))).capitalize() + "."

    return [None if field.gaps and row % _GAP_EVERY == 1 else text(row) for row in rows.tolist()]


def _made_up_array(about: About, part: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    draws, labels = _draws(part), Labels.from_value(about["labels"])
    # A row that is larger than all the room for a mock repeats its first dimensions.
    small = next(
        shape[:1] + (1,) * at + shape[1 + at :] for at in range(len(shape)) if math.prod(shape[1 + at :]) < _BYTES
    )
    if part == "targets" and labels and all(labels.columns):
        columns = [_cycled(draws, column, small) for column in labels.columns]
        values = columns[0] if len(columns) == 1 else np.stack([column[:, 0] for column in columns], 1)
    elif dtype.kind in "fc":
        values = draws.normal(size=small)
    elif part == "data" and about["extremes"]:
        low, high = np.array(about["extremes"]).T
        values = draws.integers(low, high, small, endpoint=True)
    else:
        values = draws.integers(256 if dtype == np.uint8 and part != "targets" else 2, size=small)
    values = values.astype(dtype)
    if small == shape and (places := about["gaps"].get(part)):
        values.reshape(len(values), -1)[::_GAP_EVERY, list(places)] = np.nan
    return values


def made_up_part(about: About, part: str, rows: int) -> np.ndarray:
    """In a shape that can be broadcast to the part's."""
    facts, fields = about["tensors"][part], fields_of(about)
    shape, dtype = (rows, *facts["shape"][1:]), np.dtype(facts["dtype"])
    if any(field.part == part for field in fields.values()):
        return _made_up_array(about, part, shape, dtype)
    names = about["columns"] if part == "data" else about["targets"]
    columns = np.array([made_up_column(fields[name], rows) for name in names], np.float64).reshape(-1, rows)
    if part == "targets" and about["labels"]:  # They are whole numbers, even if none is listed.
        columns = np.floor(columns)
    return np.ascontiguousarray(columns.T, dtype).reshape(shape)
