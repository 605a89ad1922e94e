"""A job process's tasks in federated training: reviewing a job, being its site, and answering a noised query."""

import contextlib
import os
import socket
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch

from syftnode.datasets.labels import Labels
from syftnode.datasets.mapped import map_dataset
from syftnode.jobs.program.review import abridged
from syftnode.jobs.training.measures import Measured
from syftnode.privacy.queries import answer_query
from syftnode.privacy.secure_sum import Keys
from syftnode.process import ipc
from syftnode.process.devices import Device
from syftnode.process.failures import explain
from syftnode.protocol.errors import ObjectNotFoundError, SyftError, TrainingError
from syftnode.serde import blob_file
from syftnode.serde.blob_reader import BlobFileReader
from syftnode.serde.registry import Writer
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


def _read(descriptor: int) -> Any:
    reader = BlobFileReader(descriptor)
    return reader.value(reader.tree)


def read_job(descriptor: int, datasets: dict[str, Any]) -> TrainingSpec:
    job = TrainingSpec.from_value(_read(descriptor))
    if job.dataset not in datasets:
        raise ObjectNotFoundError(f"the dataset {job.dataset!r} has changed or gone; start the run again")
    if "targets" not in datasets[job.dataset]["tensors"]:
        raise TrainingError(f"the dataset {job.dataset!r} has no targets; its owner can name them with --target")
    return job


def listing(job: TrainingSpec) -> list[str]:
    return [line for role, plan in job.plans.items() for line in (f"# the {role}", *str(plan).split("\n"))]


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


def review(job: TrainingSpec, about: dict[str, Any]) -> dict[str, Any]:
    """What the owner is shown, and what the node will enforce."""
    names = [op.name for plan in job.plans.values() for route in plan.program.routes for op in route.operations]
    obstacles, confusion = _rehearse(job, about, names)
    rows, state = about["tensors"]["data"]["shape"][0], plan_state(job.model)
    changing = [*job.layout.parameters, *(() if job.dp else job.layout.buffers)]
    outputs: list[dict[str, Any]] = [
        {"name": f"the change in {name}", "shape": tuple(state[name].shape)} for name in changing
    ]
    outputs += [
        {"name": f"the control for {name}", "shape": tuple(state[name].shape)}
        for name in job.layout.parameters
        if job.control
    ]
    if not job.trains:
        outputs = [
            {"name": "the confusion matrix", "shape": confusion},
            {"name": "the accuracy and the loss", "shape": (2,)},
            {"name": "the total weight of the targets, and how many are not ignored", "shape": (2,)},
        ]
    elif not job.dp:
        outputs.append({"name": "the training loss", "shape": ()})
    numbers = sum(torch.Size(output["shape"]).numel() for output in outputs)
    mechanism, cost = job.dp.mechanism(job.settings, rows, job.rounds) if job.dp else (None, None)
    reading = {"version": about["version"], "rows": rows, "rows_read": rows, "targets": True}
    return {
        "datasets": {job.dataset: {**reading, "columns": job.columns or ["(all)"]}},
        "outputs": [{**output, "dtype": "numbers"} for output in outputs],
        "bytes": 8 * numbers,
        "warnings": _warnings(job, rows, numbers),
        "operators": dict(Counter(name.partition(".")[0] for name in names).most_common()),
        **abridged(listing(job)),
        "renyi": mechanism and list(mechanism.round_costs().items()),
        "job": {
            "trains": job.trains,
            "rounds": job.rounds,
            "loss": job.loss if isinstance(job.loss, str) else "a plan",
            "settings": asdict(job.settings),
            "site": job.site,
            "participants": {name: key.hex() for name, key in job.participants.items()},
            "threshold": job.threshold,
            "dp": cost and mechanism and {**asdict(cost), "clip": mechanism.clip, "noise": mechanism.noise_multiplier},
            "unvetted": obstacles,
            "classes": job.classes,
        },
    }


def query(settings: dict[str, Any], descriptor: int) -> Any:
    if settings["query"]["epsilon"] != settings["charged"]:
        raise TrainingError("the query's epsilon is not the one that was charged")
    return answer_query(settings["query"], map_dataset(descriptor))


def serve(node: socket.socket, settings: dict[str, Any], descriptors: Sequence[int], device: Device) -> None:
    """Answer steps until the node hangs up. Each comes with a file to read, and one to write the answer to."""
    job = read_job(descriptors[0], settings["datasets"])
    tensors = device.place(map_dataset(descriptors[1]))
    about = settings["datasets"][job.dataset]
    rows = Rows(tensors["data"], tensors["targets"], (about["columns"], about["classes"]), settings["rare_labels"])
    torch.set_flush_denormal(job.dp is not None)  # Denormal numbers are slow, and a plan could make them from a row.

    def sign(statement: bytes) -> bytes:
        ipc.send(node, ("sign", statement))  # The node's key stays in the node.
        return ipc.receive(node)[0]

    mechanism = Mechanism(job.settings, len(rows.data), job.dp.clip, settings["noise"]) if job.dp else None
    trainer = Trainer(job, lambda: rows, device.device, None if device.is_cpu else device.call, mechanism=mechanism)
    measured = Measured(trainer, job.layout.parameters, lambda measures: ipc.send(node, ("measures", measures)))
    site = Site(job, Keys(settings["signer"], sign, settings["sealing"]), measured)
    with contextlib.suppress(EOFError):
        while True:
            step, files = ipc.receive(node)
            if not files:  # The node asks whether this process is there, before it counts a round.
                ipc.send(node, (None, None))
                continue
            given, output = files
            with os.fdopen(output, "wb") as file:
                try:
                    writer = Writer(streaming=True)
                    file.writelines(blob_file.pack(writer.value(site.answer(step, _read(given))), writer.blobs))
                    outcome: tuple[str | None, str | None] = None, None
                except Exception as cause:
                    error = cause if isinstance(cause, SyftError) else explain(cause, "training", settings["node"])
                    outcome = error.code, str(error)
            ipc.send(node, outcome)
