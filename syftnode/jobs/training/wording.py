"""A training job's rows, inputs and validation in plain sentences, for its steward. None has the requester's labels."""

from collections.abc import Iterable
from dataclasses import asdict
from functools import partial

from syftnode.datasets.schema import About, find_field
from syftnode.jobs.kind import Sections
from syftnode.jobs.training.kind import settings_text
from syftnode.jobs.wording import counted
from syftnode.stats.wording import cohort, in_words
from syftnode.training.features import FeatureSet
from syftnode.training.selection import Array, Classes, Input, Selection, Target, Text
from syftnode.training.spec import TrainingSpec, plan_state

_MOST_NAMED = 200


def _source(about: About, source: Input | Target) -> str:
    if isinstance(source, Array):
        return f"the arrays in {find_field(about, source.column).name!r}"
    if isinstance(source, Text):
        return f"the text in {find_field(about, source.tokenizing.column).name!r}"
    if isinstance(source, Classes):
        return str(source.value)
    values = [each.value for each in source.features] if isinstance(source, FeatureSet) else list(source.values)
    more = [f"{len(values) - _MOST_NAMED:,} more"] * (len(values) > _MOST_NAMED)
    return in_words([*values[:_MOST_NAMED], *more])


def _rows(spec: TrainingSpec) -> str:
    return f"{cohort(spec.selection.cohort if spec.selection else ())} of {spec.dataset!r}"


def _once(lines: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(lines))


def _personal(spec: TrainingSpec) -> str:
    assert spec.local is not None
    size = counted(sum(plan_state(spec.model)[name].numel() for name in spec.local.names), "number")
    if spec.trains:
        return (
            f"{size} of the model train here and stay here, until the request is withdrawn or the dataset removed. "
            "They may start from those of the same user's earlier job on this dataset, and they shape what leaves."
        )
    return f"It uses {size} that an earlier job of the same user trained on this dataset, and kept here."


def sections(spec: TrainingSpec, abouts: dict[str, About], min_cell: int) -> Sections:
    parts = list(spec.parts())
    models = [each for each in parts if each.trains]
    told: Sections = {"Sweep": [], "Rows": [], "Inputs": [], "Target": []}
    if spec.others:
        told["Sweep"] = [
            f"{len(models)} models share those rounds. The settings above are the first one's, and the others have:",
            *(settings_text(asdict(each.settings)) for each in models[1:]),
        ]
    if spec.selection and spec.selection.cohort:
        told["Rows"] = [f"Of those, it uses {_rows(spec)}."]
    if any(each.chooses_rows for each in parts) and min_cell > 1 and not spec.dp:
        told["Rows"].append(f"The node refuses a cohort of fewer than {min_cell} people.")
    for part in parts if any(each.selection for each in parts) else ():
        selection, words = part.selection or Selection(), partial(_source, abouts[part.dataset])
        told["Inputs"] += list(map(words, selection.inputs.values())) or ["the dataset's data"]
        told["Target"].append(words(selection.target) if selection.target else "the dataset's targets")
    told["Augmentation"] = [each.augment.words for each in models if each.augment]
    told["Personal"] = [
        f"In model {number}: " * bool(spec.others) + _personal(each)
        for number, each in enumerate(models or parts, 1)
        if each.local
    ]
    for name, often in (("validation", "After each round"), ("test", "Once for each model")):
        scored = [each.checks[name] for each in models if name in each.checks]
        told[name.capitalize()] = [f"{often}, on {_rows(each)}" for each in scored]
    if spec.checks:
        told[next(iter(spec.checks)).capitalize()].append(
            f"The node allows at most {spec.evaluations} scorings in all, of whichever such rows are asked for."
        )
    measured = [each.measuring for each in parts if each.measuring]
    told["Metrics"] = [line for each in measured for line in each.leaves(each.noised)]
    return {title: _once(lines) if title != "Sweep" else lines for title, lines in told.items() if lines}
