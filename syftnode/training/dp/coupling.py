"""Checks that DP-SGD would optimise the objective that the user wrote.

DP-SGD computes each row's gradient by itself. That is the user's own objective only if a batch's gradient is the mean
of its rows'. It is not with a Cox or contrastive loss, class weights that are normalised within the batch, or a model
that centres its batch; the run would cost its budget and learn something else, or nothing. So it is tried on
made-up rows.
"""

import contextlib
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.protocol.errors import TrainingError
from syftnode.training.descent import working_copy
from syftnode.training.made_up import MadeUpRows, Outputs
from syftnode.training.updates import Forward, Loss, StateDict

Tensor = torch.Tensor
Gradients = list[Tensor]

_MODEL_ROWS, _MODEL_BATCHES = 4, 2

MIXES_ROWS = (
    "differential privacy computes each row by itself, and this model or its transform mixes the rows of a batch, as a "
    "mean or a maximum over the batch does; use fixed numbers there, take it over each row, or use nn.GroupNorm"
)

# What each random kernel gives instead: the same for every row, so that dropout is not taken for mixing rows.
_FIXED_DRAWS = {"bernoulli": 1, "exponential": 1, "rand": 0.6, "rand_like": 0.6, "randn": 0.3, "randn_like": 0.3}


class _FixedRandomness(internals.TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__.partition(".")[0].rstrip("_"), kwargs or {}
        if name == "rrelu_with_noise":
            args[1].fill_(1).masked_fill_(args[0] < 0, 0.2)
            return args[0].mul_(args[1]) if func.__name__.startswith(name + "_") else args[0] * args[1]
        result = func(*args, **kwargs)
        if name in _FIXED_DRAWS:
            return result.fill_(_FIXED_DRAWS[name])
        if name == "uniform":
            return result.fill_((sum(args[1:3]) + (len(args) < 3)) / 2)  # Its limits are 0 and 1 unless given.
        if name in ("randint", "randint_like"):
            return result.fill_(args[name == "randint_like"] if "low" in func.__name__ else 0)
        if name == "normal":
            mean = args[1:2] if func.__name__.startswith("normal_") else args[:1]
            return result.copy_(torch.as_tensor(mean[0] if mean else 0) + 0.3)
        return result


def _gradients(value: Callable[[], Tensor], leaves: Sequence[Tensor]) -> Gradients | None:
    """None if they cannot be computed, or are not finite. DP-SGD counts such a row as zero."""
    with contextlib.suppress(Exception), torch.enable_grad(), _FixedRandomness():
        found = [each.double() for each in torch.autograd.grad(value(), leaves, materialize_grads=True)]
        if all(each.isfinite().all() for each in found):
            return found
    return None


def _is_mean(batch: Gradients, of_row: Callable[[int], Gradients | None], rows: int, tolerance: float) -> bool:
    """The tolerance is relative to each tensor's own gradients, so that a large one does not hide a small one."""
    gaps, sizes = [each.clone() for each in batch], [each.norm() for each in batch]
    for row in range(rows):
        for at, gradient in enumerate(of_row(row) or ()):
            gaps[at] -= gradient / rows
            sizes[at] += gradient.norm() / rows
    floor = max(sizes) / 1000
    return all(gap.norm() <= tolerance * (size + floor) for gap, size in zip(gaps, sizes, strict=True))


def _is_half(dtype: torch.dtype) -> bool:
    return dtype in (torch.float16, torch.bfloat16)


def _check_loss(loss: Loss, made_up: MadeUpRows, form: Outputs) -> None:
    def is_row_wise(output: Tensor, targets: Tensor) -> bool:
        def of_rows(start: int, rows: int) -> Gradients | None:
            part = targets[start : start + rows]
            return _gradients(lambda: loss(form.part(output, start, rows).clone(), part.clone()), [output])

        batch, tolerance = of_rows(0, len(targets)), 0.02 if _is_half(form.dtype) else 1e-5
        return batch is None or _is_mean(batch, lambda row: of_rows(row, 1), len(targets), tolerance)

    for targets in made_up.target_batches(form.batch_rows):
        if not is_row_wise(made_up.outputs(form, len(targets)).requires_grad_(), targets):
            try:
                loss(made_up.outputs(form, 1), targets[:1].clone())
            except Exception:
                raise TrainingError(
                    "differential privacy computes each row by itself, and this loss fails on a single row; "
                    "if it calls squeeze(), name the dimension, as in squeeze(1)"
                ) from None
            raise TrainingError(
                "differential privacy needs a loss that is the mean of each row's own loss, and this one is not: a "
                "sum, a Cox or contrastive loss, and a mean with class weights or ignored labels all depend on the "
                "rest of the batch. Compute the loss with reduction='none' and take its .mean(), or train without dp"
            )


def _check_model(
    forward: Forward,
    loss: Loss,
    state: StateDict,
    names: Sequence[str],
    made_up: MadeUpRows,
    written: Collection[str] | None,
) -> None:
    # A layer that starts at zero would hide those before it.
    noise = {name: torch.randn(state[name].shape, generator=made_up.generator) / 50 for name in names}
    trained = {name: (state[name] + noise[name].to(state[name].dtype)).requires_grad_() for name in names}
    tolerance = 0.1 if any(_is_half(each.dtype) for each in trained.values()) else 2e-3

    def is_row_wise(data: Tensor, targets: Tensor) -> bool | None:
        def of_rows(rows: list[int]) -> Gradients | None:
            fresh = working_copy(state, written) | trained
            return _gradients(lambda: loss(forward(fresh, data[rows]), targets[rows]), list(trained.values()))

        batch = of_rows(list(range(_MODEL_ROWS)))
        if batch is None or not any(each.any() for each in batch):
            return None
        # Kernels round differently at other sizes, which some models magnify. So a batch of one row's copies may do.
        return any(
            _is_mean(batch, lambda row, copies=copies: of_rows([row] * copies), _MODEL_ROWS, tolerance)  # type: ignore[misc]
            for copies in (1, _MODEL_ROWS)
        )

    some_targets = list(itertools.islice(made_up.target_batches(_MODEL_ROWS), 6))
    verdicts = (
        next((found for targets in some_targets if (found := is_row_wise(data, targets)) is not None), None)
        for data in made_up.data_batches(_MODEL_ROWS)
    )
    tried = list(itertools.islice((each for each in verdicts if each is not None), _MODEL_BATCHES))
    if not tried:
        raise TrainingError(
            "on made-up rows this model and loss give no finite gradient other than zero, so a private run could "
            "learn nothing but noise; check that the loss depends on the parameters, and clamp what must be positive"
        )
    if not all(tried):
        raise TrainingError(MIXES_ROWS)


def check_rows_apart(
    forward: Forward,
    loss: Loss,
    state: StateDict,
    names: Sequence[str],
    made_up: MadeUpRows,
    form: Outputs,
    written: Collection[str] | None = None,
) -> None:
    """Raises unless the gradient of a batch is the mean of its rows'. `names` are the parameters that train."""
    if form.axis is not None:
        _check_loss(loss, made_up, form)
    _check_model(forward, loss, state, names, made_up, written)


def has_gradient(
    forward: Forward,
    loss: Loss,
    state: StateDict,
    names: Sequence[str],
    data: Tensor,
    targets: Tensor,
    written: Collection[str] | None = None,
) -> bool:
    """Whether DP-SGD would find a finite gradient for this row."""
    fresh = working_copy(state, written)
    trained = [fresh[name].requires_grad_() for name in names]
    return _gradients(lambda: loss(forward(fresh, data.clone()), targets.clone()), trained) is not None
