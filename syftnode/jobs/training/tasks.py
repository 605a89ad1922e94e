"""What a job process does with a training job or an evaluation: it reviews it, and it is its site."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import torch

from syftnode.datasets.row_source import RowSource
from syftnode.datasets.schema import fields_of
from syftnode.jobs.context import Context
from syftnode.jobs.kind import Output, Reading
from syftnode.jobs.program.review import abridged
from syftnode.jobs.training.kind import EvaluationReview, Privacy, TrainingFacts, TrainingReview
from syftnode.jobs.training.measures import Measured
from syftnode.protocol.errors import TrainingError
from syftnode.serde.blob_reader import read_value
from syftnode.training.dp.clipping import RowGradients
from syftnode.training.dp.sgd import Mechanism
from syftnode.training.dp.vetting import unvetted
from syftnode.training.rehearsal import rehearse
from syftnode.training.site import Rows, Site, Trainer
from syftnode.training.spec import TrainingSpec, plan_state
from syftnode.training.updates import LocalTerms

_REHEARSAL_ROWS = 2


def _read(context: Context) -> tuple[TrainingSpec, dict[str, Any]]:
    """The job's spec, and what is published of its dataset."""
    spec = TrainingSpec.from_value(read_value(context.program))
    if context.kind != spec.kind:
        raise TrainingError(f"this job was filed as {context.kind}, which it is not")
    return spec, context.about(spec.dataset)


def _lines(spec: TrainingSpec) -> list[str]:
    return [line for role, plan in spec.plans.items() for line in (f"# the {role}", *str(plan).split("\n"))]


def listing(context: Context) -> list[str]:
    return _lines(_read(context)[0])


def _rehearse(spec: TrainingSpec, about: dict[str, Any], operators: list[str]) -> tuple[list[str], tuple[int, ...]]:
    """Find the requester's mistakes now, on made-up rows, while their causes can still be told.

    Returns what keeps a private job from running on a budget, and the shape of an evaluation's confusion matrix.
    """
    rehearsal = rehearse(spec, about)
    if spec.dp:
        rehearsal.check_extremes(about["extremes"])
    data, targets = rehearsal.made_up.data.zeros(_REHEARSAL_ROWS), next(rehearsal.accepted_targets(_REHEARSAL_ROWS))
    source = RowSource.of(data, targets)
    brief = replace(spec, settings=replace(spec.settings, batch_size=_REHEARSAL_ROWS, epochs=1), dp=None, dropna=False)
    trainer = Trainer(brief, Rows(source, (spec.columns, spec.classes)))
    if not spec.trains:
        confusion = trainer.evaluate().confusion
        return [], (0,) if confusion is None else tuple(confusion.shape)
    if not spec.dp:
        trainer.train({}, LocalTerms(), None, 0, 0)
        return [], ()
    functions, state = trainer.functions, plan_state(spec.model)
    copy = {name: tensor.clone() for name, tensor in state.items()}
    obstacles = unvetted(
        operators, lambda: functions.loss(functions.forward(copy, data[:1].clone()), targets[:1].clone())
    )
    RowGradients(functions.forward, functions.loss, state, spec.layout.parameters, source, 1)
    return obstacles, ()


def _warnings(spec: TrainingSpec, rows: int, numbers: int) -> list[str]:
    if not spec.trains:
        return ["The requester chose the model and the loss, and could have made them tell about one record."]
    if spec.dp:
        return []
    if spec.threshold:
        unequal = "Sites may be left out of a round, so the requester can subtract two sums and get this site's update."
        return [
            *([unequal] if spec.threshold < len(spec.participants) else []),
            "The requester chooses the weights in every round, and sums over "
            f"{spec.threshold} sites can still tell about records: only differential privacy bounds that.",
        ]
    return [
        f"Each round releases this site's own update, {numbers:,} numbers for {rows:,} records, at weights that the "
        "requester chooses. Records can be rebuilt from such updates."
    ]


def _outputs(spec: TrainingSpec, confusion: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """The shape of each thing that a round releases."""
    counted: dict[str, tuple[int, ...]] = {"the number of rows with no gap": ()} if spec.dropna and not spec.dp else {}
    if not spec.trains:
        return {
            **counted,
            "the confusion matrix": confusion,
            "the accuracy and the loss": (2,),
            "the total weight of the targets, and how many are not ignored": (2,),
        }
    shapes = {name: tuple(tensor.shape) for name, tensor in plan_state(spec.model).items()}
    changing = [*spec.layout.parameters, *(() if spec.dp else spec.layout.buffers)]
    return {
        **{f"the change in {name}": shapes[name] for name in changing},
        **{f"the control for {name}": shapes[name] for name in spec.layout.parameters if spec.control},
        **({} if spec.dp else {"the training loss": ()}),
        **counted,
    }


def review(context: Context) -> EvaluationReview:
    spec, about = _read(context)
    names = [op.name for plan in spec.plans.values() for route in plan.program.routes for op in route.operations]
    obstacles, confusion = _rehearse(spec, about, names)
    rows, outputs = about["tensors"]["data"]["shape"][0], _outputs(spec, confusion)
    numbers, privacy, renyi = sum(map(math.prod, outputs.values())), None, None
    if spec.dp:
        mechanism, cost = spec.dp.mechanism(spec.settings, about["people"] or rows, spec.rounds)
        privacy = Privacy(cost.epsilon, cost.delta, mechanism.clip, mechanism.noise_multiplier, bool(about["people"]))
        renyi = list(mechanism.round_costs().items())
    facts = TrainingFacts(
        trains=spec.trains,
        rounds=spec.rounds,
        loss=spec.loss if isinstance(spec.loss, str) else "a plan",
        settings=asdict(spec.settings),
        site=spec.site,
        participants={name: key.hex() for name, key in spec.participants.items()},
        threshold=spec.threshold,
        dp=privacy,
        unvetted=obstacles,
        classes=list(spec.classes),
        fills=spec.fillna is not None,
        drops=spec.dropna,
    )
    array = [each.name for each in fields_of(about).values() if each.part == "data" and each.name != "data"]
    reading = Reading(about["version"], rows, rows, list(spec.columns) or array or ["(all)"], targets=True)
    found: dict[str, Any] = {
        "job": facts,
        "datasets": {spec.dataset: reading},
        "outputs": [Output(name, "numbers", shape) for name, shape in outputs.items()],
        "bytes": 8 * numbers,
        "warnings": _warnings(spec, rows, numbers),
        "operators": dict(Counter(name.partition(".")[0] for name in names).most_common()),
        **abridged(_lines(spec)),
    }
    return TrainingReview(**found, renyi=renyi) if spec.trains else EvaluationReview(**found)


def serve(context: Context) -> Callable[[str, Any], Any]:
    spec, about = _read(context)
    rows, device = Rows.of(context.rows()[spec.dataset], context.rare_labels[spec.dataset]), context.device
    torch.set_flush_denormal(spec.dp is not None)  # Denormal numbers are slow, and a plan could make them from a row.
    privacy = context.approved(EvaluationReview).job.dp  # The noise is the one that was charged for.
    mechanism = (
        Mechanism(spec.settings, about["people"] or len(rows.source), privacy.clip, privacy.noise) if privacy else None
    )
    trainer = Trainer(spec, rows, device.device, None if device.is_cpu else device.call, mechanism=mechanism)
    return Site(spec, context.keys, Measured(trainer, spec.layout.parameters, context.measure)).answer
