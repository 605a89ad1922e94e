"""The part of local training that is the same with and without privacy: from gradients to an update."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from syftnode.protocol.checks import check_whole
from syftnode.protocol.errors import TrainingError
from syftnode.training.optimizers import make_optimizer, make_schedule
from syftnode.training.updates import STEPS, LocalTerms, StateDict, StateKeys, Update, change_dtype, changes_between


@dataclass(frozen=True)
class LocalSettings:
    """How a site trains in one round. Invalid settings raise at once. Each round has a new optimizer."""

    optimizer: str = "sgd"
    optimizer_args: Mapping[str, Any] = field(default_factory=dict)
    schedule: str | None = None
    schedule_args: Mapping[str, Any] = field(default_factory=dict)
    batch_size: int = 64
    epochs: int = 1
    max_batches: int | None = None
    """In the whole round, and not in each epoch."""
    shuffle: bool = True
    drop_last: bool = False
    """Leave out an epoch's short last batch, unless it is the only one. Batch normalisation fails on a single row."""

    def __post_init__(self) -> None:
        check_whole("batch_size", self.batch_size, 1)
        check_whole("epochs", self.epochs, 1)
        if self.max_batches is not None:
            check_whole("max_batches", self.max_batches, 1)
        if not isinstance(self.shuffle, bool) or not isinstance(self.drop_last, bool):
            raise TrainingError("shuffle and drop_last must be True or False")
        make_optimizer(self.optimizer, self.optimizer_args, [torch.zeros(1, 1, requires_grad=True)])
        make_schedule(self.schedule, self.schedule_args)


@dataclass(frozen=True, eq=False)
class LocalResult:
    update: Update
    steps: int
    """How many optimizer steps it took."""
    loss: float | None
    """The mean over the rows that were trained on. None under differential privacy, whose noise does not cover it."""
    site_control: StateDict | None
    """SCAFFOLD's `c_site`. The site uses it in its next round if this update counts, and else keeps the old one."""
    state: StateDict = field(default_factory=dict)
    """The new values of what trained."""


def working_copy(state: StateDict, written: Collection[str] | None) -> StateDict:
    """Copies of the entries that may be written to, which None says of all. The others share their memory."""
    return {
        name: tensor.detach().clone() if written is None or name in written else tensor.detach()
        for name, tensor in state.items()
    }


class Descent:
    """Gradient descent on a copy of the state, with the optimizer, the schedule and the strategy's terms."""

    def __init__(
        self,
        state: StateDict,
        layout: StateKeys,
        settings: LocalSettings,
        terms: LocalTerms,
        site_control: StateDict | None,
        written: Collection[str] | None = None,
    ) -> None:
        """`written` names all that the model may write to, as `Program.written` does. Other frozen ones are shared."""
        names = layout.parameters
        if not names or not all(name in state and state[name].is_floating_point() for name in names):
            raise TrainingError("the model has no floating-point parameter to train; check frozen and requires_grad")
        if not state.keys() >= set(layout.buffers):
            raise TrainingError("the layout names a buffer that the model does not have")
        self._start, self._layout, self._settings, self._terms = state, layout, settings, terms
        self.state = working_copy(state, None if written is None else {*written, *names, *layout.buffers})
        self.parameters = {name: self.state[name].requires_grad_() for name in names}
        self._optimizer = make_optimizer(settings.optimizer, settings.optimizer_args, list(self.parameters.values()))
        self._group = self._optimizer.param_groups[0]
        self._base_rate, self._factor = self._group["lr"], 1.0
        self.steps = self._evaluations = 0
        self._velocity = self._distance = 0.0
        self._site_control: StateDict = {}
        self._correction: StateDict = {}
        self._gradient_sums: StateDict = {}
        if terms.control is not None:
            self._prepare_control(terms.control, site_control)

    def _prepare_control(self, control: StateDict, site_control: StateDict | None) -> None:
        shapes = {name: parameter.shape for name, parameter in self.parameters.items()}
        for variate in (control, site_control or control):
            if {name: tensor.shape for name, tensor in variate.items()} != shapes:
                raise TrainingError("the control variates do not have the parameters' names and shapes")
        for name, parameter in self.parameters.items():
            zeros = self._gradient_sums[name] = torch.zeros_like(parameter, dtype=change_dtype(parameter, buffer=False))
            self._site_control[name] = site_control[name].to(zeros) if site_control else zeros.clone()
            self._correction[name] = control[name].to(zeros) - self._site_control[name]

    def epochs(self, round_index: int) -> Iterator[None]:
        """Sets the learning rate before each of the round's epochs, and ends early at `max_batches`."""
        settings = self._settings
        schedule = make_schedule(settings.schedule, settings.schedule_args)
        for epoch in range(settings.epochs):
            if self.finished:
                return
            self._factor = schedule(round_index * settings.epochs + epoch)
            self._group["lr"] = self._base_rate * self._factor
            yield

    @property
    def finished(self) -> bool:
        return self.steps == self._settings.max_batches

    def step(self, backward: Callable[[], torch.Tensor | None]) -> Any:
        """One optimizer step. `backward` fills the parameters' `.grad` and returns the loss; L-BFGS calls it often."""

        def closure() -> Any:
            for parameter in self.parameters.values():
                parameter.grad = None
            loss = backward()
            return self._add_terms(loss) if self._terms.proximal or self._correction else loss

        loss = self._optimizer.step(closure)
        self._track_distance()
        self.steps += 1
        return loss

    @torch.no_grad()
    def _add_terms(self, loss: torch.Tensor | None) -> torch.Tensor | None:
        # Only L-BFGS reads the loss, in its line search, where it has to match the gradient.
        searching = loss is not None and isinstance(self._optimizer, torch.optim.LBFGS)
        mu, penalties = self._terms.proximal, []
        self._evaluations += 1
        for name, parameter in self.parameters.items():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            if self._correction:
                self._gradient_sums[name] += parameter.grad
                parameter.grad += self._correction[name]
                if searching:
                    penalties.append((self._correction[name] * parameter).sum())
            if mu:
                drift = parameter - self._start[name]
                parameter.grad.add_(drift, alpha=mu)
                if searching:
                    penalties.append(mu / 2 * drift.square().sum())
        return loss if loss is None else loss + sum(penalties)

    def _track_distance(self) -> None:
        """FedNova's |a|: how far a gradient that is always 1 would have moved a parameter, in base learning rates."""
        group, stride = self._group, 1.0
        if momentum := group.get("momentum") if isinstance(self._optimizer, torch.optim.SGD) else 0:
            self._velocity = momentum * self._velocity + 1 - group["dampening"] if self.steps else 1.0
            stride = 1 + momentum * self._velocity if group["nesterov"] else self._velocity
        self._distance += self._factor * stride

    def result(self, count: int, loss: float | None) -> LocalResult:
        changes, extras, control = changes_between(self._start, self.state, self._layout), {}, None
        if self._terms.normalize:
            for name in self.parameters:
                changes[name] /= self._distance or 1.0  # a schedule that has reached zero moves nothing
            extras[STEPS] = torch.tensor(self._distance, dtype=torch.float64)
        if self._correction:
            # Under plain SGD the mean gradient is the paper's option II, c_site - c + (x - y) / (K * lr). Unlike that
            # formula, it stays an estimate of the gradient under momentum, a schedule or Adam.
            control = {name: total / self._evaluations for name, total in self._gradient_sums.items()}
            extras = {name: control[name] - self._site_control[name] for name in control}
        state = {name: self.state[name].detach() for name in self._layout.names}
        return LocalResult(Update(count, changes, extras), self.steps, loss, control, state)
