"""Finds a job's mistakes on made-up rows, before anything is approved or charged, while errors may still be shown.

A coordinator runs this before it files a job. A node runs it again, since not every client does.
"""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import islice, product

import torch

from syftnode.datasets.labels import Labels
from syftnode.datasets.schema import About
from syftnode.ops.randomness import drawing
from syftnode.process.devices import CPU
from syftnode.protocol.errors import DatasetError, SyftError, TrainingError
from syftnode.protocol.messages import Operation
from syftnode.serde.tensors import DTYPES
from syftnode.tensors.programs import Plan
from syftnode.training.descent import working_copy
from syftnode.training.dp.coupling import MIXES_ROWS, check_rows_apart, has_gradient
from syftnode.training.functions import Functions
from syftnode.training.gaps import Gaps, check_target_gaps, looks_for_gaps, refusal
from syftnode.training.losses import LossWatch
from syftnode.training.made_up import MadeUpRows, Outputs
from syftnode.training.mixing import reduces_over_rows
from syftnode.training.packing import ONLY, Form, Packing
from syftnode.training.selection import Text, described, keyword, packing_of
from syftnode.training.spec import TrainingSpec, plan_state
from syftnode.training.updates import StateDict, unchanged
from syftnode.training.view import SiteView

Tensor = torch.Tensor
_MAX_MARKERS = 4
_GAP_ROWS = 4


def rehearse(spec: TrainingSpec, about: About) -> "Rehearsal":
    """Check the job at a site, on made-up rows like its own in the model's order. `about` is what it publishes."""
    about, packing = described(about, spec.selection), packing_of(about, spec.selection)
    if "targets" not in about["tensors"]:
        raise TrainingError(f"the dataset {spec.dataset!r} has no targets; its owner can name them with --target")
    data, targets = (
        Form(tuple(facts["shape"][1:]), DTYPES[facts["dtype"]])
        for facts in map(about["tensors"].get, ("data", "targets"))
    )
    view = SiteView.match(spec.site, (about["columns"], about["classes"]), (spec.columns, spec.classes))
    gaps = Gaps.published(about["gaps"], about["labels"]).for_model(view)
    check_target_gaps(gaps, spec.loss, spec.dropna, view.renumbers or bool(spec.classes))
    targets = targets._replace(dtype=torch.int64 if view.renumbers else gaps.targets_dtype(targets.dtype, spec.dropna))
    labels = view.model_labels(spec.site, about["classes"], Labels.from_value(about["labels"]))
    packing = Packing({ONLY: Form.of(view.ordered(data.zeros(0)))}) if packing.is_plain else packing
    rehearsal = Rehearsal(spec, MadeUpRows(packing, targets, labels, gaps).augmented(spec.augment))
    rehearsal.check()
    return rehearsal


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300]


def _operations(plan: Plan) -> Iterator[Operation]:
    return (each for route in plan.program.routes for each in route.operations)


def _compared_with(plan: Plan) -> list[float]:
    comparisons = (
        each for each in _operations(plan) if each.name.partition(".")[0] in ("eq", "ne", "lt", "le", "gt", "ge")
    )
    numbers = (arg for each in comparisons for arg in each.args if type(arg) in (int, float))
    return list(dict.fromkeys(numbers))[:_MAX_MARKERS]


def _with_gaps(batch: Tensor, places: Sequence[int]) -> Tensor:
    """With NaN in its first row."""
    batch = batch.clone()
    if places:
        batch[:1].view(-1)[list(places)] = torch.nan
    return batch


class Rehearsal:
    def __init__(self, spec: TrainingSpec, made_up: MadeUpRows) -> None:
        self.made_up = made_up
        self.state: StateDict = {name: tensor.cpu() for name, tensor in plan_state(spec.model).items()}
        self.use(spec)
        self.outputs = Outputs.of(lambda rows: self.forward(made_up.data.zeros(rows)))

    def use(self, spec: TrainingSpec) -> None:
        """Switch to a spec with the same model and transform."""
        self.spec, self.functions = spec, Functions(spec, CPU, None, lambda: None)
        if isinstance(spec.loss, Plan):
            self.made_up.missing_markers = _compared_with(spec.loss)

    def forward(self, data: Tensor, state: StateDict | None = None) -> Tensor:
        """Run the model, on a copy of its state unless one is given."""
        state = self._copy() if state is None else state
        with torch.no_grad():
            return drawing(0, CPU, lambda: self.functions.forward(state, data.clone()))[0]

    def _copy(self) -> StateDict:
        return working_copy(self.state, self.functions.written)

    def reduces_over_rows(self) -> bool:
        state = self._copy()
        return reduces_over_rows(lambda batch: self.forward(batch, state), self.made_up.data, state.values())

    def watch_loss(self, output: Tensor, targets: Tensor) -> tuple[Tensor, LossWatch]:
        with LossWatch() as watch:
            return drawing(0, CPU, lambda: self.functions.loss(output.clone(), targets.clone()))[0], watch

    def accepted_targets(self, rows: int) -> Iterator[Tensor]:
        """The made-up targets on which the loss runs."""
        for targets in self.made_up.target_batches(rows):
            if self._loss_error(targets) is None:
                yield targets

    def _loss_error(self, targets: Tensor) -> str | None:
        try:
            needs = self.watch_loss(self.made_up.outputs(self.outputs, len(targets)), targets)[1].needs
        except SyftError:
            raise
        except Exception as error:
            return first_line(error).rstrip(".")
        return needs and f"it is for targets {needs}"

    def check(self) -> None:
        self._check_tokens()
        self._check_labels()
        self._check_gaps()
        if self.spec.dp:
            self._check_listed()
            if self.spec.trains:
                self._check_buffers()
                given = self.functions.forward, self.functions.loss, self.state, self.spec.trained.parameters
                drawing(0, CPU, lambda: check_rows_apart(*given, self.made_up, self.outputs, self.functions.written))
            if self.outputs.axis is not None and self.reduces_over_rows():
                raise TrainingError(MIXES_ROWS)

    def _check_tokens(self) -> None:
        for name, each in self.spec.selection.inputs.items() if self.spec.selection else ():
            if isinstance(each, Text):
                parts, size = self.made_up.example(2)[0], each.tokenizing.vocabulary
                parts[keyword(name, "input_ids")].fill_(size - 1)
                try:
                    self.forward(self.made_up.packing.join(parts))
                except (IndexError, RuntimeError):
                    raise TrainingError(
                        f"the tokenizer has {size:,} tokens, and the model fails on the last; use the model's own "
                        "tokenizer, or give its embedding an entry for each"
                    ) from None

    def _check_labels(self) -> None:
        made_up, rows = self.made_up, self.outputs.batch_rows if self.outputs.axis is not None else 2
        are_numbers = made_up.labels is None and made_up.targets.dtype.is_floating_point
        if (
            are_numbers
            and self.spec.loss in ("cross_entropy", "nll")
            and made_up.targets.shape != self.outputs.shape[1:]
        ):
            raise TrainingError(
                f"the loss {self.spec.loss!r} is for classes, and the targets are not whole numbers; use loss='mse'"
            )
        error = next(filter(None, map(self._loss_error, made_up.labelled_batches(rows))), None)
        if error is None and next(self.accepted_targets(rows), None) is not None:
            return
        on_0_and_1 = [self._loss_error(made_up.targets.zeros(rows) + label) for label in (0, 1)]
        if error is None or made_up.labels is None or all(on_0_and_1):
            raise TrainingError(
                f"the loss fails on outputs of shape {tuple(self.outputs.shape_for(rows))} and {made_up.targets.dtype} "
                f"targets of shape {(rows, *made_up.targets.shape)}: {on_0_and_1[0]}; "
                "change the loss or the model's last layer"
            )
        if self.spec.classes:
            raise DatasetError(
                f"the sites have {len(self.spec.classes)} classes, which the loss does not take with this model's "
                f"outputs ({error}); give the model an output for each class, and use loss='cross_entropy'"
            )
        labels = made_up.labels.values
        listed = str(labels) if len(labels) <= 12 else f"[{labels[0]}, {labels[1]}, ..., {labels[-1]}]"
        from_zero = labels == list(range(len(labels)))
        way_out = "give the model an output for each" if from_zero else f"pass classes={listed} to number them from 0"
        raise DatasetError(
            f"the targets have the labels {listed}, which the loss does not take with this model's outputs "
            f"({error}); {way_out}, or use another loss"
        )

    def _check_listed(self) -> None:
        """Under DP, a row whose label the loss refuses is silently left out, so check the labels now."""
        labels, rows = self.made_up.labels, 2
        if labels is None or labels.mostly_listed:
            return
        watches = (self.watch_loss(self.made_up.outputs(self.outputs, rows), t)[1] for t in self.accepted_targets(rows))
        is_scored = self.spec.measuring and self.spec.measuring.task != "regression"
        if self.spec.classes or is_scored or any(watch.takes_labels for watch in watches):
            if self.spec.selection and self.spec.selection.target:
                raise DatasetError(
                    "the sites do not list this target's labels, so they cannot be checked, and a private run could "
                    'learn nothing but noise; list them with classes=[...], or write a condition such as "relapse == 1"'
                )
            raise DatasetError(
                "many of the dataset's labels are too rare to be listed, so they cannot be checked against the loss, "
                "and a private run could learn nothing but noise; if they are classes, ask its owner for a lower "
                "--min-cell, and otherwise use a loss such as 'mse'"
            )

    def _is_finite(self, data: Tensor, targets: Tensor) -> bool:
        """Whether this batch has a finite loss and, if the job trains, a finite gradient."""
        functions, names = self.functions, self.spec.trained.parameters if self.spec.trains else ()
        try:
            finite = self.watch_loss(self.forward(data), targets)[0].isfinite().all()
        except Exception:
            return False
        given = functions.forward, functions.loss, self.state, names, data, targets, functions.written
        return bool(finite) and (not names or drawing(0, CPU, lambda: has_gradient(*given))[0])

    def _check_gaps(self) -> None:
        """Gaps that the spec neither fills nor drops must be met by the scientist's own code.

        A table's are not met by code that merely happens to stay finite: `x > 0` would take each for a zero.
        """
        spec, made_up = self.spec, self.made_up
        in_data, in_targets = made_up.gaps.unfilled(spec.fillna, spec.columns), made_up.gaps.targets
        if spec.dropna or not (in_data or in_targets):
            return
        tried = product(made_up.data_batches(_GAP_ROWS), islice(self.accepted_targets(_GAP_ROWS), 6))
        batch = next((each for each in tried if self._is_finite(*each)), None)
        for roles, places, at in ((("loss",), in_targets, 1), (("transform", "model"), in_data, 0)):
            plans = (plan for role, plan in spec.plans.items() if role in roles)
            looks = any(looks_for_gaps(each) for plan in plans for each in _operations(plan))
            with_gaps = batch and [_with_gaps(part, places if place == at else ()) for place, part in enumerate(batch)]
            if places and ((spec.columns and not looks) or (with_gaps and not self._is_finite(*with_gaps))):
                raise refusal(in_data, bool(at), spec.columns)

    def check_extremes(self, extremes: Sequence[Sequence[int]]) -> None:
        """Under DP, a row with no finite gradient is silently left out, so refuse a job with many of them.

        `extremes` has the lowest and highest common value of integer data, for each column or for all.
        """
        made_up = self.made_up

        def trains_on(row: Tensor) -> bool:
            given = self.functions.forward, self.functions.loss, self.state, self.spec.trained.parameters, row
            targets = list(islice(made_up.target_batches(1), 6))
            return drawing(0, CPU, lambda: any(has_gradient(*given, each, self.functions.written) for each in targets))[
                0
            ]

        for values in zip(*extremes, strict=True):
            if not trains_on(made_up.data.zeros(1) + torch.tensor(values, dtype=made_up.data.dtype)):
                low, high = min(map(min, extremes)), max(map(max, extremes))
                raise TrainingError(
                    f"the data holds whole numbers from {low} to {high}, and the model fails on some, so training "
                    "with dp would silently leave those rows out; give its embedding an entry for each"
                )

    def _check_buffers(self) -> None:
        """Under differential privacy a model's buffers stay as they are, whatever its code writes to them."""
        state = self._copy()
        with contextlib.suppress(Exception):
            self.forward(next(self.made_up.data_batches(4)), state)
        for name in self.spec.trained.buffers:
            if not unchanged(self.state[name], state[name]).all():
                raise TrainingError(
                    f"the model updates its buffer {name!r} in training, which differential privacy does not allow; "
                    "use a layer that keeps no running statistics, or list the buffer in TrainConfig(frozen=[...])"
                )
