"""Refuses, before a job is filed, what a site would not compute as the user's own loop does."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from syftnode.datasets.labels import is_placeholder
from syftnode.federated.alignment import Alignment
from syftnode.federated.config import TrainConfig
from syftnode.federated.losses import EXAMPLE_ROWS
from syftnode.federated.site_client import Description
from syftnode.protocol.errors import DatasetError, TrainingError
from syftnode.tensors.programs import Plan
from syftnode.training.functions import loss_inputs
from syftnode.training.rehearsal import Rehearsal
from syftnode.training.trainer import ONE_ROW
from syftnode.training.updates import StateKeys, unchanged

Tensor = torch.Tensor


def try_out(plan: Plan, *example: Tensor, training: bool = False, state: Sequence[Tensor] | None = None) -> Any:
    inputs = [given.to(each.dtype, copy=True) for given, each in zip(example, plan.program.inputs, strict=False)]
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        return plan.program(_copied_state(plan) if state is None else state, inputs, training)


def _copied_state(plan: Plan) -> list[Tensor]:
    return [tensor.detach().cpu().clone() for tensor in plan.state_tensors()]


def check_loss(loss: Any, width: int | None, trains: bool) -> None:
    if width is None and (loss in ("cross_entropy", "nll") or isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss)):
        raise TrainingError(
            "this loss needs a score for each class, and the model gives one; use loss='bce_with_logits' or loss='mse'"
        )
    if trains and getattr(loss, "reduction", "mean") not in ("mean", "batchmean"):
        raise TrainingError("the loss must be a mean over the batch; use reduction='mean', and scale the learning rate")


def check_classes(alignment: Alignment, width: int | None) -> None:
    classes, outputs = len(alignment.classes), width or 2
    if alignment.unnamed_at and classes < outputs:
        raise DatasetError(
            f"site {alignment.unnamed_at[0]!r} has labels that are too rare to be listed, so it is not known what all "
            f"the model's {outputs} classes are; name them with classes=[...]"
        )
    if classes > outputs:
        rare = ", or leave the rare ones out of a private run with classes=[...]"
        raise DatasetError(
            f"the sites have {classes} classes, and the model scores {outputs}; widen its last layer"
            + ", and use loss='cross_entropy'" * (width is None)
            + rare * any(map(is_placeholder, alignment.classes))
        )


def _check_no_model_tensors(role: str, plan: Plan, model: nn.Module, layout: StateKeys) -> None:
    """A site runs the loss and the transform on copies of their tensors, which neither train nor follow the model."""
    entries = model.state_dict(keep_vars=True)
    trained = {entries[name].untyped_storage().data_ptr() for name in (*layout.parameters, *layout.buffers)}
    if any(each.grad_fn is not None or each.untyped_storage().data_ptr() in trained for each in plan.state_tensors()):
        raise TrainingError(
            f"the {role} uses the model's own tensors, and would get their initial values in every round; move that "
            "code into the model's forward, or for a penalty on the weights use optimizer_args={'weight_decay': ...}"
        )


def _check_no_lost_writes(
    role: str, plan: Plan, example: Callable[[], Sequence[Tensor]], kept: Collection[str]
) -> None:
    """Only the model's state_dict is carried from batch to batch and from round to round."""
    others = [at for at, slot in enumerate(plan.program.state) if slot.name not in kept]
    if others:
        before, after = plan.state_tensors(), _copied_state(plan)
        with contextlib.suppress(Exception):
            try_out(plan, *example(), training=True, state=after)
        for at in others:
            if not unchanged(before[at].cpu(), after[at]).all():
                raise TrainingError(
                    f"the {role} updates its tensor {plan.program.state[at].name!r} as it runs, and sites keep "
                    "only the model's state_dict between batches; make it a persistent buffer of the model"
                )


def _check_last_batch(rehearsal: Rehearsal, sites: Mapping[str, Description], config: TrainConfig) -> None:
    """Refuse a batch of one row now. On private data it would fail after approval, with its cause hidden.

    Only a site knows the size of its cohort, and there such a row joins the batch before it.
    """
    sized = {name: each for name, each in sites.items() if not each.is_cohort}
    single = [name for name, each in sized.items() if each.rows == 1]
    unknown = [name for name, each in sized.items() if config.dropna and (each.gaps.data or each.gaps.targets)]
    lone = [] if config.drop_last else unknown or [s for s, each in sized.items() if each.rows % config.batch_size == 1]
    if not (single or lone or config.batch_size == 1):
        return
    with contextlib.suppress(Exception):
        if rehearsal.forward(rehearsal.made_up.data.zeros(1)).dim() == len(rehearsal.outputs.shape):
            return
    if config.batch_size == 1:
        raise TrainingError("this model cannot train on one row at a time; use a larger batch_size")
    if single:
        raise TrainingError(f"site {single[0]!r} has one row, {ONE_ROW}")
    raise TrainingError(
        f"the last batch at site {lone[0]!r} {'could' if unknown else 'would'} be one row, which this model cannot "
        f"train on; use drop_last=True{'' if unknown else ', or another batch_size'}"
    )


def classes_scored(rehearsal: Rehearsal) -> int | None:
    """None if the model gives one score for each row."""
    shape = rehearsal.outputs.shape_for(EXAMPLE_ROWS)
    return shape[1] if len(shape) > 1 and shape[1] > 1 else None


def check_training(
    rehearsal: Rehearsal, model: nn.Module, sites: Mapping[str, Description], config: TrainConfig
) -> None:
    spec, made_up, layout = rehearsal.spec, rehearsal.made_up, rehearsal.spec.layout
    if not spec.dp:
        _check_last_batch(rehearsal, sites, config)
    if isinstance(loss := spec.loss, Plan):
        _check_no_model_tensors("loss", loss, model, layout)
        if any(each.requires_grad for each in loss.state_tensors()):
            raise TrainingError(
                "the loss has parameters of its own, and only the model's are trained; move them into the model "
                "and return them among its outputs, or fix them with requires_grad_(False)"
            )
        pair = made_up.outputs(rehearsal.outputs, 4), next(made_up.target_batches(4))
        _check_no_lost_writes("loss", loss, lambda: loss_inputs(loss, *pair), ())
    rows, kept = made_up.data_batches(4), model.state_dict().keys()
    _check_no_lost_writes("model", spec.model, lambda: [rehearsal.functions.transform(next(rows))], kept)
    if spec.transform is not None:
        _check_no_model_tensors("transform", spec.transform, model, layout)
        _check_no_lost_writes("transform", spec.transform, lambda: [next(rows)], ())
