"""Turns a model, its transform and its loss into plans that compute what the user's own loop would."""

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from syftnode.datasets.labels import Labels, is_placeholder
from syftnode.federated.alignment import Alignment
from syftnode.federated.config import TrainConfig
from syftnode.federated.losses import EXAMPLE_ROWS, loss_plan
from syftnode.federated.site_client import Description
from syftnode.protocol.errors import DatasetError, TrainingError
from syftnode.tensors.layer import TensorLayer
from syftnode.tensors.programs import Plan
from syftnode.training.functions import loss_inputs
from syftnode.training.gaps import Gaps, check_target_gaps
from syftnode.training.made_up import Form, MadeUpRows
from syftnode.training.rehearsal import Rehearsal
from syftnode.training.spec import DP, TrainingSpec
from syftnode.training.updates import StateKeys, unchanged

Tensor = torch.Tensor


def _made_up(sites: Mapping[str, Description], alignment: Alignment, config: TrainConfig) -> MadeUpRows:
    """Made-up rows, in dtypes that can hold every site's values."""
    site = next(iter(sites.values()))
    gaps = Gaps.union(each.gaps.for_model(alignment.views[name]) for name, each in sites.items())
    check_target_gaps(gaps, config.loss, config.dropna, bool(alignment.classes))
    data, targets = site.dtypes[0], site.gaps.targets_dtype(site.dtypes[1], config.dropna)
    for name, each in sites.items():
        if each.dtypes[0].is_floating_point != data.is_floating_point:
            raise DatasetError(
                f"the data is {each.dtypes[0]} at site {name!r} and {data} at another, so they may be on different "
                "scales; ask the owners to host it in one dtype"
            )
        own = each.dtypes[0], each.gaps.targets_dtype(each.dtypes[1], config.dropna)
        data, targets = map(torch.promote_types, (data, targets), own)
    if any(view.renumbers for view in alignment.views.values()):
        targets = torch.int64
    labels = Labels.union(
        alignment.views[name].model_labels(name, each.schema.classes, each.labels) for name, each in sites.items()
    )
    row_shape = (len(alignment.columns),) if alignment.columns else site.schema.row_shape
    return MadeUpRows(Form(row_shape, data), Form(site.schema.target_shape, targets), labels, gaps)


def _try_out(plan: Plan, *example: Tensor, training: bool = False, state: Sequence[Tensor] | None = None) -> Any:
    inputs = [given.to(each.dtype, copy=True) for given, each in zip(example, plan.program.inputs, strict=False)]
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        return plan.program(_copied_state(plan) if state is None else state, inputs, training)


def _copied_state(plan: Plan) -> list[Tensor]:
    return [tensor.detach().cpu().clone() for tensor in plan.state_tensors()]


def _runs_on(code: Any, batch: Tensor) -> bool:
    """Whether the code runs on this batch. Running a copy of a module is much faster than tracing it."""
    trial = code
    try:
        if isinstance(code, nn.Module):
            try:
                trial = copy.deepcopy(code).cpu().eval()
            except (RuntimeError, TypeError):  # For example, it holds a non-leaf tensor.
                trial = partial(_try_out, Plan.from_module(code, batch))
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            trial(batch.clone())
    except Exception:
        return False
    return True


def _trace(code: Any, batch: Tensor, fallbacks: Sequence[torch.dtype]) -> tuple[Plan, Any]:
    """The plan, and its result. The code gets the batch as it is, and in another precision only if it fails on that."""
    if not (isinstance(code, Plan) and code.is_built):
        *first, last = dict.fromkeys([batch.dtype, *(fallbacks if batch.is_floating_point() else ())])
        code = Plan.from_module(code, batch.to(next((each for each in first if _runs_on(code, batch.to(each))), last)))
    return code, _try_out(code, batch)


@contextlib.contextmanager
def _in_eval_mode(modules: Sequence[nn.Module]) -> Iterator[None]:
    """Keep these modules in evaluation mode, whatever mode the tracer puts the model in."""
    before = [module.training for module in modules]
    for module in modules:
        vars(module).update(training=False, train=lambda mode=True, module=module: module)
    try:
        yield
    finally:
        for module, training in zip(modules, before, strict=True):
            del vars(module)["train"]
            module.training = training


def _frozen_normalisation(model: nn.Module, layout: StateKeys | None, private: bool) -> list[nn.Module]:
    """The normalisation layers whose running statistics are frozen. They use those in training too."""
    entries = model.state_dict(keep_vars=True)
    trained = {id(entries[name]) for name in layout.buffers} if layout else set()
    tracking = [each for each in model.modules() if isinstance(getattr(each, "running_mean", None), Tensor)]
    frozen = [each for each in tracking if layout and id(each.running_mean) not in trained]
    if frozen and isinstance(model, Plan) and model.is_built:
        raise TrainingError(
            "a built plan's running statistics cannot be frozen; pass the module that it was built from"
        )
    if private and any(
        isinstance(each, nn.modules.batchnorm._BatchNorm) and each not in frozen for each in model.modules()
    ):
        raise TrainingError("batch normalisation mixes rows, so it cannot be private; freeze it, or use nn.GroupNorm")
    return frozen


def _check_loss(loss: Any, width: int | None, trains: bool) -> None:
    if width is None and (loss in ("cross_entropy", "nll") or isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss)):
        raise TrainingError(
            "this loss needs a score for each class, and the model gives one; use loss='bce_with_logits' or loss='mse'"
        )
    if trains and getattr(loss, "reduction", "mean") not in ("mean", "batchmean"):
        raise TrainingError("the loss must be a mean over the batch; use reduction='mean', and scale the learning rate")


def _check_classes(alignment: Alignment, width: int | None) -> None:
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
            _try_out(plan, *example(), training=True, state=after)
        for at in others:
            if not unchanged(before[at].cpu(), after[at]).all():
                raise TrainingError(
                    f"the {role} updates its tensor {plan.program.state[at].name!r} as it runs, and sites keep "
                    "only the model's state_dict between batches; make it a persistent buffer of the model"
                )


def _check_last_batch(
    plan: Plan, batch: Tensor, output: Tensor, sites: Mapping[str, Description], config: TrainConfig
) -> None:
    """Refuse a last batch of one row now. On private data it would fail after approval, with its cause hidden."""
    unknown = [name for name, each in sites.items() if config.dropna and (each.gaps.data or each.gaps.targets)]
    lone = unknown or [name for name, each in sites.items() if each.rows % config.batch_size == 1]
    if lone:
        with contextlib.suppress(Exception):
            if _try_out(plan, batch[:1], training=True).dim() == output.dim():
                return
        raise TrainingError(
            f"the last batch at site {lone[0]!r} {'could' if unknown else 'would'} be one row, which this model cannot "
            f"train on; use drop_last=True{'' if unknown else ', or another batch_size'}"
        )


def trace_spec(
    model: nn.Module,
    dataset: str,
    config: TrainConfig,
    sites: Mapping[str, Description],
    alignment: Alignment,
    layout: StateKeys | None,
    dp: DP | None = None,
) -> tuple[Rehearsal, int | None]:
    """A rehearsal of the spec for one round, or with no layout for an evaluation; and the model's number of classes.

    The number is None if the model gives one score for each row.
    """
    if any(isinstance(tensor, TensorLayer) for tensor in model.state_dict().values()):
        raise TrainingError("the model must be here, and not on a node; call get() on it first")
    made_up, loss, transform = _made_up(sites, alignment, config), config.loss, None
    precision = next((each.dtype for each in model.parameters() if each.is_floating_point()), torch.float32)
    batch = made_up.data.zeros(EXAMPLE_ROWS)
    if config.transform is not None:
        transform, batch = _trace(config.transform, batch, (torch.promote_types(precision, torch.float32), precision))
        if not isinstance(batch, Tensor):
            raise TrainingError("the transform must return one tensor, the model's input")
    with _in_eval_mode(_frozen_normalisation(model, layout, bool(dp))):
        plan, output = _trace(model, batch, (precision,))
    if not isinstance(output, Tensor):
        raise TrainingError("the model must return one tensor; wrap it in a module that picks the scores")

    def inputs(data: Tensor) -> Tensor:
        return data if transform is None else _try_out(transform, data)

    width = output.shape[1] if output.dim() > 1 and output.shape[1] > 1 else None
    _check_loss(loss, width, trains=layout is not None)
    _check_classes(alignment, width)
    if layout and not (dp or config.drop_last):
        _check_last_batch(plan, batch, output, sites, config)
    spec = TrainingSpec(
        dataset,
        plan,
        loss if isinstance(loss, str) else "mse",  # until the user's loss is traced, which needs the outputs' form
        transform,
        layout or StateKeys(()),
        config.settings(),
        trains=layout is not None,
        rounds=1,
        run="",
        participants={name: description.signer for name, description in sites.items()},
        site=next(iter(sites)),
        columns=alignment.columns,
        classes=alignment.classes,
        dp=dp,
        fillna=config.fill(),
        dropna=config.dropna,
    )
    rehearsal = Rehearsal(spec, made_up)
    if not isinstance(loss, str):
        traced = loss_plan(loss, made_up, rehearsal.outputs, training=layout is not None)
        if layout:
            _check_no_model_tensors("loss", traced, model, layout)
            if any(each.requires_grad for each in traced.state_tensors()):
                raise TrainingError(
                    "the loss has parameters of its own, and only the model's are trained; move them into the model "
                    "and return them among its outputs, or fix them with requires_grad_(False)"
                )
            pair = made_up.outputs(rehearsal.outputs, 4), next(made_up.target_batches(4))
            _check_no_lost_writes("loss", traced, lambda: loss_inputs(traced, *pair), ())
        rehearsal.use(replace(spec, loss=traced))
    if layout:
        rows = made_up.data_batches(4)
        _check_no_lost_writes("model", plan, lambda: [inputs(next(rows))], model.state_dict().keys())
        if transform is not None:
            _check_no_model_tensors("transform", transform, model, layout)
            _check_no_lost_writes("transform", transform, lambda: [next(rows)], ())
    return rehearsal, width
