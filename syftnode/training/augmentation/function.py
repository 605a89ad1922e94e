"""A user's own augmentation: a plan from the inputs and the targets to the same."""

import warnings
from collections.abc import Mapping, Sequence

import torch

from syftnode.plans import structure
from syftnode.plans.interpreter import Call
from syftnode.protocol.errors import PlanError, TrainingError
from syftnode.tensors.programs import Plan
from syftnode.training.augmentation.images import forms
from syftnode.training.dp.operators import OperatorSurvey
from syftnode.training.dp.vetting import NeverRaising
from syftnode.training.loop import seeded

Tensor = torch.Tensor


class Function:
    def __init__(self, plan: Plan, names: Sequence[str]) -> None:
        """The plan takes the inputs with these names and then the targets, and returns them in the same order."""
        if len({*names}) != len(names) or len(plan.program.inputs) != len(names) + 1:
            raise TrainingError("an augmentation's plan must take each of the model's inputs once, and the targets")
        self.plan, self.names = plan, tuple(names)
        self._draws = any(route.may_draw for route in plan.program.routes_for(True))
        self._blanks: dict[object, list[Tensor]] = {}

    def _run(self, inputs: Sequence[Tensor], call: Call | None) -> list[Tensor]:
        """On copies, so that nothing is kept for another row, and no view reaches one."""
        program, device = self.plan.program, inputs[0].device
        state = [each.detach().to(device, copy=True) for each in self.plan.state_tensors()]
        inputs = [each.clone() for each in inputs]
        route = program.choose(inputs, state, True)
        found = structure.put_together(route.template, program.run(route, inputs, state, call))
        if not (
            isinstance(found, tuple)
            and len(found) == len(inputs)
            and all(isinstance(each, Tensor) and each.shape[:1] == inputs[0].shape[:1] for each in found)
        ):
            raise TrainingError(
                "the augmentation must return one row for each that it gets, in the first dimension of each tensor"
            )
        return list(found)

    def _admits(self, inputs: Sequence[Tensor]) -> bool:
        try:
            self.plan.program.choose(inputs, self.plan.state_tensors(), True)
        except PlanError:
            return False
        return True

    def _blank(self, inputs: Sequence[Tensor], call: Call | None, private: bool) -> list[Tensor]:
        """A row in the form of the results, with NaN for floats. It comes from zeros, so its errors tell nothing."""
        key = (*forms(inputs), inputs[0].device, private)
        if key not in self._blanks:
            zeros = [each.new_zeros(1, *each.shape[1:]) for each in inputs]
            with seeded(0, zeros[0].device), NeverRaising():
                if private:
                    with OperatorSurvey(()):
                        self._run(zeros, call)
                found = self._run(zeros, call)
            self._blanks[key] = [torch.full_like(each, torch.nan if each.is_floating_point() else 0) for each in found]
        return self._blanks[key]

    def _private_row(self, row: Sequence[Tensor], blank: list[Tensor], seed: int, call: Call | None) -> list[Tensor]:
        """It has a seed of its own, since the number of its draws may depend on its values."""
        try:
            with seeded(seed, row[0].device), NeverRaising():
                found = self._run(row, call)
        except Exception:
            return blank
        return found if forms(found) == forms(blank) else blank

    def _results(self, inputs: list[Tensor], call: Call | None, private: bool) -> list[Tensor]:
        count = len(inputs[0])
        if not count:
            return [each[:0].clone() for each in self._blank(inputs, call, private)]
        if not (private or self._draws) and self._admits(inputs):
            return self._run(inputs, call)
        rows = zip(*(each.split(1) for each in inputs), strict=True)
        if private:
            with warnings.catch_warnings(action="ignore"):
                blank, seeds = self._blank(inputs, call, private), torch.randint(2**62, (count,)).tolist()
                found = [self._private_row(row, blank, seed, call) for row, seed in zip(rows, seeds, strict=True)]
        else:
            found = [self._run(row, call) for row in rows]
            if any(forms(each) != forms(found[0]) for each in found):
                raise TrainingError("the augmentation gives rows of different sizes; crop or resize them all to one")
        return [torch.cat(parts) for parts in zip(*found, strict=True)]

    def __call__(
        self, data: Mapping[str, Tensor], targets: Tensor, call: Call | None, private: bool
    ) -> tuple[dict[str, Tensor], Tensor]:
        if data.keys() != {*self.names}:
            raise TrainingError("the augmentation was made for other inputs than the model has")
        given = [*(data[name] for name in self.names), targets]
        # The plan was traced in dtypes that can hold every site's values.
        inputs = [
            each.to(wanted.dtype) if torch.can_cast(each.dtype, wanted.dtype) else each
            for each, wanted in zip(given, self.plan.program.inputs, strict=True)
        ]
        *found, targets = self._results(inputs, call, private)
        changed = dict(zip(self.names, found, strict=True))
        return {name: changed[name] for name in data}, targets
