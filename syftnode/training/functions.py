"""A spec's plans as the plain functions that the training loops take."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from syftnode.plans import structure
from syftnode.plans.interpreter import Call
from syftnode.protocol.errors import TrainingError
from syftnode.tensors.programs import Plan
from syftnode.training.losses import named_loss, without_ones
from syftnode.training.spec import TrainingSpec, plan_state
from syftnode.training.updates import StateDict

Tensor = torch.Tensor


def _as_declared(plan: Plan, position: int, tensor: Tensor) -> Tensor:
    """Cast an input to the dtype that the plan was built for. That is the stored one, if the user's code takes it."""
    given = tensor.dtype
    wanted = plan.program.inputs[position].dtype if position < len(plan.program.inputs) else given
    widens = not given.is_floating_point and wanted.itemsize > given.itemsize
    casts = (widens or wanted.is_floating_point) and not given.is_complex
    return tensor.to(wanted) if casts and wanted != given else tensor


def loss_inputs(loss: Plan, output: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Cast and reshape the loss's inputs to the form that it was built for, which `federated/losses.py` chooses."""
    declared = loss.program.inputs
    if len(declared) == 2 and (dimensions := len(declared[1].shape)) != targets.dim():
        like_output = dimensions == output.dim() and targets.numel() == output.numel()
        targets = targets.reshape(output.shape) if like_output else without_ones(targets)
    return _as_declared(loss, 0, output), _as_declared(loss, 1, targets)


class Functions:
    """`check` is called before each batch, and may raise to stop the work. `call` runs an operator off the CPU."""

    def __init__(self, spec: TrainingSpec, device: torch.device, call: Call | None, check: Callable[[], None]) -> None:
        self._spec, self._call, self._check = spec, call, check
        self._names = [slot.name for slot in spec.model.program.state]
        self.written = spec.model.program.written
        self._fixed = {
            role: [tensor.to(device) for tensor in plan_state(plan).values()]
            for role, plan in spec.plans.items()
            if role in ("transform", "loss")
        }

    def _run(self, plan: Plan, state: Sequence[Tensor], inputs: Sequence[Tensor]) -> Any:
        program = plan.program
        route = program.choose(inputs, state, self._spec.trains)
        return structure.put_together(route.template, program.run(route, inputs, state, self._call))

    def _run_fixed(self, role: str, *inputs: Tensor) -> Any:
        # On copies, so that nothing can be kept from one batch for the next.
        return self._run(self._spec.plans[role], [tensor.clone() for tensor in self._fixed[role]], inputs)

    def transform(self, batch: Tensor) -> Tensor:
        plan = self._spec.transform
        return batch if plan is None else self._run_fixed("transform", _as_declared(plan, 0, batch))

    def forward(self, state: StateDict, batch: Tensor) -> Tensor:
        self._check()
        model = self._spec.model
        inputs = [_as_declared(model, 0, self.transform(batch))]
        output = self._run(model, [state[name] for name in self._names], inputs)
        if not isinstance(output, Tensor):
            raise TrainingError("a plan that is a job's model must return one tensor; build it from a module that does")
        return output

    def loss(self, output: Tensor, targets: Tensor) -> Tensor:
        loss = self._spec.loss
        if isinstance(loss, str):
            return named_loss(loss)(output, targets)
        return self._run_fixed("loss", *loss_inputs(loss, output, targets))
