"""What a job process does with a training job or an evaluation: it reviews it, and it is its site."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import torch

from syftnode.datasets.labels import Labels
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
from syftnode.training.made_up import Form
from syftnode.training.rehearsal import Rehearsal, made_up_for_site
from syftnode.training.site import Rows, Site, Trainer
from syftnode.training.spec import TrainingSpec, plan_state
from syftnode.training.updates import LocalTerms
from syftnode.worker.host import layout_of

_REHEARSAL_ROWS = 2


def _read(context: Context) -> tuple[TrainingSpec, dict[str, Any]]:
    """The job, and what is published of its dataset."""
    job = TrainingSpec.from_value(read_value(context.program))
    if context.kind != job.kind:
        raise TrainingError(f"this job was filed as {context.kind}, which it is not")
    about = context.about(job.dataset)
    if "targets" not in about["tensors"]:
        raise TrainingError(f"the dataset {job.dataset!r} has no targets; its owner can name them with --target")
    return job, about


def _lines(job: TrainingSpec) -> list[str]:
    return [line for role, plan in job.plans.items() for line in (f"# the {role}", *str(plan).split("\n"))]


def listing(context: Context) -> list[str]:
    return _lines(_read(context)[0])


def _rehearse(job: TrainingSpec, about: dict[str, Any], operators: list[str]) -> tuple[list[str], tuple[int, ...]]:
    """Find the requester's mistakes now, on made-up rows, while their causes can still be told.

    Returns what keeps a private job from running on a budget, and the shape of an evaluation's confusion matrix.
    """
    layouts = (layout_of(about["tensors"][part]) for part in ("data", "targets"))
    forms = (Form(tuple(each.shape[1:]), each.dtype) for each in layouts)
    names, labels = (about["columns"], about["classes"]), Labels.from_value(about["labels"])
    rehearsal = Rehearsal(job, made_up_for_site(job, next(forms), next(forms), names, labels))
    rehearsal.check()
    if job.dp and not job.columns:  # Tables with named columns have neither gaps nor integers.
        rehearsal.check_values(about["gaps"], about["extremes"])
    data, targets = rehearsal.made_up.data.zeros(_REHEARSAL_ROWS), next(rehearsal.accepted_targets(_REHEARSAL_ROWS))
    brief = replace(job, settings=replace(job.settings, batch_size=_REHEARSAL_ROWS, epochs=1), dp=None)
    trainer = Trainer(brief, lambda: Rows(data, targets, (job.columns, job.classes)))
    if not job.trains:
        confusion = trainer.evaluate().confusion
        return [], (0,) if confusion is None else tuple(confusion.shape)
    if not job.dp:
        trainer.train({}, LocalTerms(), None, 0, 0)
        return [], ()
    functions, state = trainer.functions, plan_state(job.model)
    copy = {name: tensor.clone() for name, tensor in state.items()}
    obstacles = unvetted(
        operators, lambda: functions.loss(functions.forward(copy, data[:1].clone()), targets[:1].clone())
    )
    RowGradients(functions.forward, functions.loss, state, job.layout.parameters, data, targets, 1)
    return obstacles, ()


def _warnings(job: TrainingSpec, rows: int, numbers: int) -> list[str]:
    if not job.trains:
        return ["The requester chose the model and the loss, and could have made them tell about one record."]
    if job.dp:
        return []
    if job.threshold:
        unequal = "Sites may be left out of a round, so the requester can subtract two sums and get this site's update."
        return [
            *([unequal] if job.threshold < len(job.participants) else []),
            "The requester chooses the weights in every round, and sums over "
            f"{job.threshold} sites can still tell about records: only differential privacy bounds that.",
        ]
    return [
        f"Each round releases this site's own update, {numbers:,} numbers for {rows:,} records, at weights that the "
        "requester chooses. Records can be rebuilt from such updates."
    ]


def _outputs(job: TrainingSpec, confusion: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """The shape of each thing that a round releases."""
    if not job.trains:
        return {
            "the confusion matrix": confusion,
            "the accuracy and the loss": (2,),
            "the total weight of the targets, and how many are not ignored": (2,),
        }
    shapes = {name: tuple(tensor.shape) for name, tensor in plan_state(job.model).items()}
    changing = [*job.layout.parameters, *(() if job.dp else job.layout.buffers)]
    return {
        **{f"the change in {name}": shapes[name] for name in changing},
        **{f"the control for {name}": shapes[name] for name in job.layout.parameters if job.control},
        **({} if job.dp else {"the training loss": ()}),
    }


def review(context: Context) -> EvaluationReview:
    job, about = _read(context)
    names = [op.name for plan in job.plans.values() for route in plan.program.routes for op in route.operations]
    obstacles, confusion = _rehearse(job, about, names)
    rows, outputs = about["tensors"]["data"]["shape"][0], _outputs(job, confusion)
    numbers, privacy, renyi = sum(map(math.prod, outputs.values())), None, None
    if job.dp:
        mechanism, cost = job.dp.mechanism(job.settings, rows, job.rounds)
        privacy = Privacy(cost.epsilon, cost.delta, mechanism.clip, mechanism.noise_multiplier)
        renyi = list(mechanism.round_costs().items())
    facts = TrainingFacts(
        trains=job.trains,
        rounds=job.rounds,
        loss=job.loss if isinstance(job.loss, str) else "a plan",
        settings=asdict(job.settings),
        site=job.site,
        participants={name: key.hex() for name, key in job.participants.items()},
        threshold=job.threshold,
        dp=privacy,
        unvetted=obstacles,
        classes=list(job.classes),
    )
    found: dict[str, Any] = {
        "job": facts,
        "datasets": {job.dataset: Reading(about["version"], rows, rows, list(job.columns) or ["(all)"], targets=True)},
        "outputs": [Output(name, "numbers", shape) for name, shape in outputs.items()],
        "bytes": 8 * numbers,
        "warnings": _warnings(job, rows, numbers),
        "operators": dict(Counter(name.partition(".")[0] for name in names).most_common()),
        **abridged(_lines(job)),
    }
    return TrainingReview(**found, renyi=renyi) if job.trains else EvaluationReview(**found)


def serve(context: Context) -> Callable[[str, Any], Any]:
    job, about = _read(context)
    tensors, device = context.rows()[job.dataset], context.device
    names = about["columns"], about["classes"]
    rows = Rows(tensors["data"], tensors["targets"], names, context.rare_labels[job.dataset])
    torch.set_flush_denormal(job.dp is not None)  # Denormal numbers are slow, and a plan could make them from a row.
    privacy = context.approved(EvaluationReview).job.dp  # The noise is the one that was charged for.
    mechanism = Mechanism(job.settings, len(rows.data), privacy.clip, privacy.noise) if privacy else None
    trainer = Trainer(job, lambda: rows, device.device, None if device.is_cpu else device.call, mechanism=mechanism)
    return Site(job, context.keys, Measured(trainer, job.layout.parameters, context.measure)).answer
