"""Which of a dataset's rows a job uses, and what it makes of their columns. It is data, which a node checks."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
import torch

from syftnode.datasets.expressions import CONDITIONS, Expr, type_of
from syftnode.datasets.frames import usable_columns
from syftnode.datasets.labels import Labels
from syftnode.datasets.parts import text_field
from syftnode.datasets.schema import About, Field, fields_of, find_field, is_table, part_of
from syftnode.protocol.errors import DatasetError, TrainingError
from syftnode.protocol.names import fold, listed
from syftnode.serde.tensors import DTYPES
from syftnode.stats import checks
from syftnode.stats import specs as s
from syftnode.stats.levels import Grouping
from syftnode.training.features import FeatureSet, Levels, Name, Number, Record
from syftnode.training.packing import ONLY, Form, Packing
from syftnode.training.text import Tokenizing

_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_MAX_OPERATORS = 20_000
_PARTIAL = ("/", "**", "log", "log2", "log10", "log1p", "sqrt", "exp", "cut")


class Array(Record, frozen=True, tag="array"):
    """A column of images, masks or other arrays, as it is stored."""

    column: Name


class Text(Record, frozen=True, tag="text"):
    """As an input it gives the model's keywords. As a target it gives the tokens, with -100 for padding."""

    tokenizing: Tokenizing


class Values(Record, frozen=True, tag="values"):
    """One number for each row, or with `stacked` a row of them."""

    values: Annotated[tuple[Expr, ...], msgspec.Meta(min_length=1, max_length=2048)]
    stacked: bool = False
    expected: Literal["numbers", "labels", "binary"] = "numbers"
    """What the loss needs: any numbers, whole ones from 0, or 0 and 1."""


class Classes(Record, frozen=True, tag="classes"):
    value: Expr
    levels: Levels

    @property
    def grouping(self) -> Grouping:
        return Grouping(self.value, self.levels)

    @property
    def names(self) -> list[str]:
        return list(map(str, self.grouping.labels))


_Keyword = Annotated[str, msgspec.Meta(max_length=100)]
Input = FeatureSet | Array | Text
Target = Values | Classes | Array | Text


class Selection(Record, frozen=True):
    cohort: Annotated[tuple[s.Step, ...], msgspec.Meta(max_length=100)] = ()
    inputs: Annotated[dict[_Keyword, Input], msgspec.Meta(max_length=32)] = msgspec.field(default_factory=dict)
    """By the keywords of the model's `forward`, or under `ONLY`. With none, it takes the dataset's `data`."""
    target: Target | None = None
    min_cell: s.MinCell = 5
    double: bool = False
    """Whether numbers are given in float64."""

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64 if self.double else torch.float32

    @property
    def splits(self) -> list[s.Part]:
        return [each for each in self.cohort if isinstance(each, s.Part)]

    @property
    def texts(self) -> list[Tokenizing]:
        return [each.tokenizing for each in (*self.inputs.values(), self.target) if isinstance(each, Text)]

    def columns(self, about: About) -> list[str]:
        """Those that it reads, as the dataset spells them."""
        sources = (*self.inputs.values(), self.target, *self.texts)
        whole = [each.column for each in sources if isinstance(each, Array | Tokenizing)]
        named = [*s.columns_in((self.cohort, tuple(self.inputs.values()), self.target)), *whole]
        return list(dict.fromkeys(find_field(about, each).name for each in named))


def expected_size(about: About, selection: Selection | None) -> tuple[int, int]:
    """How many people and rows anybody can expect in its splits. The size of a cohort is private."""
    splits, rows = selection.splits if selection else (), about["tensors"]["data"]["shape"][0]
    share = math.prod(each.fraction if each.held_out else 1 - each.fraction for each in splits)
    return max(1, round((about["people"] or rows) * share)), max(1, round(rows * share))


def array_part(about: About, column: str) -> str:
    if (part := part_of(field := find_field(about, column))) not in about["tensors"]:
        raise DatasetError(f"the column {field.name!r} holds no arrays; make it a feature with table.features([...])")
    return part


def _array_form(about: About, array: Array) -> Form:
    facts = about["tensors"][array_part(about, array.column)]
    if (dtype := DTYPES[facts["dtype"]]).is_complex:
        raise DatasetError(f"the column {array.column!r} holds complex numbers, which only the dataset's `data` may")
    return Form(tuple(facts["shape"][1:]), dtype)


def keyword(name: str, output: str) -> str:
    """Of one of a text's tensors. A text that has a name of its own reaches the model as a dict."""
    return f"{name}.{output}" if name else output


def packing_of(about: About, selection: Selection | None) -> Packing:
    if not (selection and selection.inputs):
        facts = about["tensors"]["data"]
        return Packing({ONLY: Form(tuple(facts["shape"][1:]), DTYPES[facts["dtype"]])})
    parts, dtype = {}, selection.dtype
    for name, each in selection.inputs.items():
        if isinstance(each, FeatureSet):
            parts[name] = Form((len(each.names),), selection.dtype)
        elif isinstance(each, Text):
            tokens = Form((each.tokenizing.max_length,), torch.int64)
            parts |= {keyword(name, output): tokens for output in each.tokenizing.outputs}
            dtype = dtype if each.tokenizing.vocabulary <= 2**24 else torch.float64
        else:
            parts[name] = form = _array_form(about, each)
            dtype = dtype if form.dtype.itemsize < 4 or form.dtype == torch.float32 else torch.float64
    return Packing(parts, dtype)


def _check(about: About, selection: Selection) -> None:
    types = usable_columns(about)
    roles = checks.cohort_roles(selection.cohort, bool(about["people"]))
    if ONLY in selection.inputs and len(selection.inputs) > 1:
        raise TrainingError("several inputs must each have the name of a keyword of the model's forward")
    if not all(name.isidentifier() for name in selection.inputs.keys() - {ONLY}):
        raise TrainingError("each name in inputs must be a keyword of the model's forward")
    for each in selection.inputs.values():  # A rare label's stored number depends on the other rows.
        if isinstance(each, Array) and (field := find_field(about, each.column)).type == "category":
            raise DatasetError(f"the column {field.name!r} holds labels; make it a feature with table.features([...])")
    for feature in (f for each in selection.inputs.values() if isinstance(each, FeatureSet) for f in each.features):
        roles.append((feature.value, checks.NUMERIC if isinstance(feature, Number) else checks.GROUPING))
    if isinstance(target := selection.target, Values):
        roles += [(each, checks.NUMERIC) for each in target.values]
    elif isinstance(target, Classes):
        roles.append((target.value, checks.GROUPING))
    checks.check_roles(roles, types, _MAX_OPERATORS)
    for text in selection.texts:
        text_field(about, text.column)
        text.check()
    if not selection.inputs and is_table(about) and not about["columns"]:
        raise TrainingError("the dataset has no column of numbers; choose the model's with TrainConfig(inputs=...)")
    if selection.target is None and "targets" not in about["tensors"]:
        names = listed(map(repr, fields_of(about)))
        raise TrainingError(f"the dataset has no targets; name one of {names} with TrainConfig(target=...)")


def _folded(about: About) -> dict[str, Field]:
    return {fold(name): each for name, each in fields_of(about).items()}


def may_have_gaps(fields: Mapping[str, Field], cohort: tuple[s.Step, ...], value: Expr) -> bool:
    """`fields` are by their folded names."""
    complete = {each for step in cohort if isinstance(step, s.DropGaps) for each in step.values}
    if value in complete or value.op == "isna":
        return False
    if value.op == "column":
        return fields[fold(str(value.value))].gaps
    by = value.args[1].value if value.op in ("/", "**") and value.args[1].op == "number" else None
    is_total = isinstance(by, float) and (by != 0 if value.op == "/" else by >= 0 and by.is_integer())
    return (value.op in (*_PARTIAL, "gap") and not is_total) or any(
        may_have_gaps(fields, cohort, each) for each in value.args
    )


def _labels_of(about: About, value: Expr, expected: str) -> Labels | None:
    if value.op in CONDITIONS:
        return Labels(((0, 1),))
    if value.op == "column" and (field := find_field(about, str(value.value))).levels:
        listing = Labels.from_value(about["labels"])
        return Labels((tuple(map(int, field.levels)),), not listing or listing.mostly_listed)
    if (
        value.op == "recode"
        and type_of(value.args[0], partial(checks.column_type, usable_columns(about))) == "category"
    ):
        given = [each.value for each in value.args[2::2] if isinstance(each.value, float)]
        return Labels((tuple(sorted(set(map(int, given)))),)) if all(each.is_integer() for each in given) else None
    return None if expected == "numbers" else Labels(((0, 1),), mostly_listed=False)


def _target_facts(about: About, selection: Selection) -> tuple[Form, list[int], Labels | None, list[str]]:
    """The targets' form, the places of their gaps, their labels and their classes."""
    fields = _folded(about)
    match selection.target:
        case Values(values, stacked, expected):
            gaps = [at for at, each in enumerate(values) if may_have_gaps(fields, selection.cohort, each)]
            known = [each for value in values if (each := _labels_of(about, value, expected))]
            labels = Labels(tuple(each.columns[0] for each in known), all(each.mostly_listed for each in known))
            form = Form((len(values),) * stacked, selection.dtype)
            return form, gaps, labels if len(known) == len(values) else None, []
        case Classes(value, levels) as classes:
            gaps = [0] * may_have_gaps(fields, selection.cohort, value)
            return Form((), torch.int64), gaps, Labels((tuple(range(len(levels))),)), classes.names
        case Text(text):
            return Form((text.max_length,), torch.int64), [], Labels(((0, text.vocabulary - 1),)), []
    array = selection.target
    assert isinstance(array, Array)
    if array_part(about, array.column) == "targets":
        return _array_form(about, array), about["gaps"]["targets"], Labels.from_value(about["labels"]), about["classes"]
    form = _array_form(about, array)
    unlisted = None if form.dtype.is_floating_point else Labels(((0, 1),), mostly_listed=False)
    return form, [0] * find_field(about, array.column).gaps, unlisted, []


def _input_gaps(about: About, selection: Selection, starts: Mapping[str, int]) -> Iterator[int]:
    fields = _folded(about)
    for name, each in selection.inputs.items():
        if isinstance(each, Array) and find_field(about, each.column).gaps:
            places = about["gaps"]["data"] if array_part(about, each.column) == "data" else [0]
            yield from (starts[name] + at for at in places)
        elif isinstance(each, FeatureSet):
            are_open = [not f.fills and may_have_gaps(fields, selection.cohort, f.value) for f in each.features]
            by_column = (is_open for f, is_open in zip(each.features, are_open, strict=True) for _ in f.names)
            yield from (starts[name] + at for at, is_open in enumerate(by_column) if is_open)


def described(about: About, selection: Selection | None) -> About:
    """What the dataset would publish if the selection's inputs were its `data`, and its target its `targets`."""
    if selection is None:
        return about
    _check(about, selection)
    rows, tensors, gaps = about["tensors"]["data"]["shape"][0], dict(about["tensors"]), dict(about["gaps"])
    changes: dict[str, Any] = {"tensors": tensors, "gaps": gaps}

    def facts(form: Form) -> dict[str, Any]:
        return {"dtype": _DTYPE_NAMES[form.dtype], "shape": [rows, *form.shape]}

    if selection.inputs:
        packing, only = packing_of(about, selection), selection.inputs.get(ONLY)
        tensors["data"], gaps["data"] = facts(packing.form), list(_input_gaps(about, selection, packing.starts()))
        is_data = isinstance(only, Array) and array_part(about, only.column) == "data"
        changes |= {"columns": only.names if isinstance(only, FeatureSet) else ()}
        changes |= {"extremes": about["extremes"] if is_data else ()}
    else:
        places = {fold(name): at for at, name in enumerate(about["columns"])}
        whole = (each for step in selection.cohort if isinstance(step, s.DropGaps) for each in step.values)
        complete = {places.get(fold(str(each.value))) for each in whole if each.op == "column"}
        gaps["data"] = [at for at in gaps["data"] if at not in complete]
    if selection.target:
        form, gaps["targets"], labels, classes = _target_facts(about, selection)
        tensors["targets"], changes["labels"], changes["classes"] = facts(form), labels and tuple(labels), classes
    return {**about, **changes}
