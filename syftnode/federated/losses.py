"""Turns a user's loss into a plan, for the form of targets that it was written for.

The loss gets the targets as they are stored, as it would in the user's own loop. Only if it then fails, or broadcasts
every output against every target, does it get them in the output's shape or without their dimensions of size 1, and in
the output's dtype or as int64.
"""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from syftnode.federated.calls import plan_around
from syftnode.ops import internals
from syftnode.protocol.errors import PlanError, TrainingError
from syftnode.tensors.programs import Plan
from syftnode.training.functions import loss_inputs
from syftnode.training.losses import common_dtype, without_ones
from syftnode.training.made_up import MadeUpRows, Outputs
from syftnode.training.rehearsal import first_line

Tensor = torch.Tensor
EXAMPLE_ROWS = 2


class _BroadcastDetector(internals.TorchDispatchMode):
    """Detects a kernel that broadcasts every output against every target, as (n, 1) - (n,) does.

    A loss that compares rows on purpose, as in `t[:, None] <= t` or `o[:, None] - t[None, :]`, is allowed.
    """

    def __init__(self, output: Tensor, targets: Tensor, rows: int) -> None:
        super().__init__()
        self._rows, self.found = rows, False
        self._sources = {id(output): (output, {"output"}), id(targets): (targets, {"targets"})}

    def _batch_axis(self, tensor: Tensor) -> int | None:
        """The dimension of the rows, counted from the end as in broadcasting."""
        axes = [at for at in range(-tensor.dim(), 0) if tensor.shape[at] == self._rows and tensor.stride(at)]
        return axes[0] if len(axes) == 1 else None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = [self._sources[id(each)] for each in internals.tree_leaves((args, kwargs)) if id(each) in self._sources]
        if torch.Tag.pointwise in func.tags or "loss" in func.__name__ or "entropy" in func.__name__:
            for (left, of_left), (right, of_right) in itertools.combinations(given, 2):
                axes = self._batch_axis(left), self._batch_axis(right)
                is_implicit = left.dim() != right.dim() or 0 in (*left.stride(), *right.stride())
                is_mixed = len(of_left | of_right) == 2 and "nll_loss" not in func.__name__
                self.found |= (
                    None not in axes and axes[0] != axes[1] and is_implicit and is_mixed and _can_broadcast(left, right)
                )
        result = func(*args, **(kwargs or {}))
        for each in internals.tree_leaves(result):
            if given and isinstance(each, Tensor):
                self._sources[id(each)] = each, set().union(*(sources for _, sources in given))
        return result


def _can_broadcast(left: Tensor, right: Tensor) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(left.shape[::-1], right.shape[::-1], strict=False))


def _examples(output: Tensor, targets: Tensor, are_whole: bool) -> Iterator[tuple[Tensor, Tensor]]:
    shapes = [targets.shape]
    same_entries = without_ones(output).shape == without_ones(targets).shape or min(output.dim(), targets.dim()) <= 2
    if output.dim() != targets.dim() and output.numel() == targets.numel() and same_entries:
        shapes.append(output.shape)
    shapes.append(without_ones(targets).shape)
    common = common_dtype(output.dtype, targets.dtype)
    dtypes = [(output.dtype, targets.dtype), (common, common), *([(output.dtype, torch.int64)] if are_whole else [])]
    for shape, (of_output, of_targets) in itertools.product(dict.fromkeys(shapes), dict.fromkeys(dtypes)):
        yield output.to(of_output), targets.reshape(shape).to(of_targets)


def _try_out(plan: Plan, made_up: MadeUpRows, form: Outputs, training: bool) -> None:
    """Raises if it fails on every kind of target. Whether it takes the dataset's own labels is checked later."""
    sizes = {*form.shape, *made_up.targets.shape}
    rows = next(count for count in itertools.count(3) if count not in sizes) if form.axis is not None else EXAMPLE_ROWS
    state, constant = plan.state_tensors(), [made_up.targets.zeros(rows) + label for label in (0, 1)]
    for targets in (batches := [*constant, *itertools.islice(made_up.labelled_batches(rows), 1)]):
        with contextlib.suppress(*(() if targets is batches[-1] else (Exception,))), torch.enable_grad():
            inputs = loss_inputs(plan, made_up.outputs(form, rows).requires_grad_().clone(), targets.clone())
            with _BroadcastDetector(*inputs, rows) as broadcasts:
                value = plan.program([each.detach().cpu().clone() for each in state], inputs, training)
            break
    if broadcasts.found:
        raise TrainingError("it broadcasts every output against every target")
    if not isinstance(value, Tensor) or value.numel() != 1:
        raise TrainingError("it gives more than one number for a batch")
    if training:
        value.backward()


def loss_plan(loss: Any, made_up: MadeUpRows, form: Outputs, training: bool) -> Plan:
    output, targets = made_up.outputs(form, EXAMPLE_ROWS), made_up.targets.zeros(EXAMPLE_ROWS)
    is_built, failures = isinstance(loss, Plan) and loss.is_built, []
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        for example in [(output, targets)] if is_built else _examples(output, targets, made_up.labels is not None):
            try:
                plan = loss if is_built else plan_around(loss, lambda code: code, *example)
                _try_out(plan, made_up, form, training)
            except Exception as error:
                failures.append(error)
            else:
                return plan
    if isinstance(failures[0], PlanError) and "running it on" not in str(failures[0]):
        raise failures[0]
    raise TrainingError(
        f"the loss does not work on outputs of shape {tuple(output.shape)} and {targets.dtype} targets of shape "
        f"{tuple(targets.shape)}: {first_line(failures[0])}. Write it as you would for those in your own loop"
    ) from failures[0]
