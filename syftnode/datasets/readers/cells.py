"""Turn a Sheet into a Table, in two passes: one to learn what each column holds, and one to convert it."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from syftnode.datasets.readers.blocks import Block, read_blocks
from syftnode.datasets.readers.header import Header, find_header
from syftnode.datasets.readers.kinds import NUMBERS, CellKind
from syftnode.datasets.readers.labels import Classes
from syftnode.datasets.readers.numeric import NumericColumn
from syftnode.datasets.readers.sheet import SAMPLE_ROWS, Row, Sheet
from syftnode.datasets.readers.survey import Survey
from syftnode.datasets.readers.table import Table
from syftnode.datasets.readers.totals import check_last_label, check_last_sum
from syftnode.protocol.errors import DatasetError


def table_from_sheet(sheet: Sheet, target: str | None) -> Table:
    header = find_header(islice(sheet.rows(), SAMPLE_ROWS))
    return table_from_blocks(header, partial(read_blocks, sheet, header), sheet.decimal_mark, target)


def table_from_blocks(
    header: Header, blocks: Callable[[], Iterator[Block]], mark: str | None, target: str | None
) -> Table:
    """`blocks` starts again from the top at each call, and `mark` is the decimal mark that the format implies."""
    target_at = None if target is None else header.position(target)
    rows, surveys = _survey(blocks(), header)
    numeric = _numeric_columns(mark, surveys, rows, target_at)
    features = [at for at in numeric if at != target_at]
    if not features:
        raise DatasetError("no column of numbers is left to be the data; add one, or write its values as plain numbers")
    labels_at = None if target_at in numeric else target_at
    if labels_at is not None:
        surveys[labels_at].check_labels()

    labels: list[str] = []
    spellings: dict[str, str] = {}  # lets equal labels share one string
    for block in blocks():
        for at, column in numeric.items():
            column.add(block.columns[at])
        if labels_at is not None:
            labels.extend(map(spellings.setdefault, block.columns[labels_at], block.columns[labels_at]))

    data = np.empty((len(rows), len(features)), np.float32)
    for index, at in enumerate(features):
        data[:, index] = numeric[at].as_data()
    check_last_sum(rows[-1], data)
    classes = Classes(spellings)
    targets = None
    if target_at is not None:
        targets = numeric[target_at].as_targets() if labels_at is None else classes.encode(labels)
    return Table(
        data,
        targets,
        columns=tuple(header.names[at] for at in features),
        classes=classes.names,
        left_out=tuple(survey.name for at, survey in surveys.items() if at not in numeric and at != target_at),
    )


def _survey(blocks: Iterator[Block], header: Header) -> tuple[np.ndarray, dict[int, Survey]]:
    """The number of each row, and a survey of each named column by its position."""
    surveys = [Survey(name) for name in header.names]
    rows = []
    sample: list[Row] = []
    for block in blocks:
        rows.append(np.array(block.rows))
        sample += map(block.row, range(min(len(block.rows), SAMPLE_ROWS - len(sample))))
        for survey, cells in zip(surveys, block.columns, strict=True):
            survey.add(block.rows, cells)
    if not rows:
        raise DatasetError(f"there are no rows below the header in row {header.row}; put the header above the data")
    check_last_label(block.row(-1), sample)
    _check_unnamed(header, surveys)
    return np.concatenate(rows), {at: survey for at, survey in enumerate(surveys) if survey.name}


def _check_unnamed(header: Header, surveys: list[Survey]) -> None:
    """A column may lack a name if it is empty, or if it leads the table with row labels, as pandas and R write."""
    leading = True
    for position, survey in enumerate(surveys):
        leading = leading and not survey.name
        allowed = set(CellKind) - (NUMBERS - {CellKind.INTEGER}) if leading else {CellKind.MISSING}
        if not survey.name and (unexpected := [row for kind, row in survey.first_row.items() if kind not in allowed]):
            raise DatasetError(
                f"column {position + 1} has a value in row {min(unexpected)} but no name in {header.place}; "
                "name it or remove it, and keep the header to one row"
            )


def _numeric_columns(
    implied: str | None, surveys: dict[int, Survey], rows: np.ndarray, target_at: int | None
) -> dict[int, NumericColumn]:
    numeric = {at: survey for at, survey in surveys.items() if survey.is_numeric(is_target=at == target_at)}
    marks = {mark for survey in numeric.values() for mark in survey.marks_shown()}
    if not marks and implied:
        marks = {implied}
    return {at: NumericColumn(survey, marks, rows) for at, survey in numeric.items()}
