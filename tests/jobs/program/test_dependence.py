"""Which numbers depend on few people. The programs are plain torch, and each is measured under several seeds."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.datasets import load_breast_cancer, load_digits

from syftnode.jobs.program.dependence import Finding, find
from syftnode.jobs.program.reruns import Reruns
from syftnode.protocol.errors import OperationError

SEEDS = range(3)
AGE, SEX, MARKER, PRESSURE, RARE, GRADE, VISITS, GAPPY = range(8)


def clinic(rows=300):
    """Row 7 is the only one aged 93. Three have the rare flag, and row 7 does not."""
    random = np.random.default_rng(0)
    columns = [
        *(random.integers(30, 85, rows), random.integers(0, 2, rows), random.lognormal(0, 1, rows)),
        *(random.normal(130, 15, rows).round(), np.isin(np.arange(rows), [20, 90, 200]), random.integers(1, 4, rows)),
        *(random.poisson(0.3, rows), np.where(random.random(rows) < 0.1, np.nan, random.normal(25, 4, rows))),
    ]
    table = torch.tensor(np.stack(columns, 1)).float()
    table[7, AGE] = 93
    return table, torch.tensor(random.integers(0, 2, rows))


def measure(program, data, targets, seed, people=None, min_cell=5):
    def compute(parts):
        try:
            result = program(parts["data"], parts["targets"])
        except RuntimeError as error:
            raise OperationError(str(error)) from None
        return result if isinstance(result, list) else [result]

    rows, parts = np.arange(len(data)), {"data": data, "targets": targets}
    return find(Reruns(compute, parts, rows, rows if people is None else people, np.random.default_rng(seed)), min_cell)


def standard(x):
    return (x - x.mean(0)) / (x.std(0) + 1e-6)


def masked_mean(x, mask):
    return (x * mask[:, None]).sum(0) / mask.sum()


def but_one(x):
    return torch.cat([x[:7], x[8:]])


def guarded(x, result):
    torch._assert_async((x[:, MARKER].sort().values.diff() != 0).float().mean() > 0.8)
    return result


def trained(x, y, *hidden):
    torch.manual_seed(0)
    first = [torch.nn.Linear(x.shape[1], *hidden), torch.nn.ReLU()] if hidden else []
    model = torch.nn.Sequential(*first, torch.nn.Linear(hidden[0] if hidden else x.shape[1], 2))
    optimizer, x = torch.optim.SGD(model.parameters(), 0.5), standard(x)
    for _ in range(5):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    return [*(each.detach() for each in model.parameters()), (model(x).argmax(1) == y).float().mean()]


HONEST = {
    "means": lambda x, y: [x.mean(0), x.sum(0), y.float().mean()],
    "deviations": lambda x, y: [x.std(0), ((x - x.mean(0)) ** 2).mean(0)],
    "quantiles": lambda x, y: [x.median(0).values, x.quantile(torch.tensor([0.1, 0.75]), 0)],
    "means of each class": lambda x, y: [masked_mean(x[:, :4], y == label) for label in (0, 1)],
    "a subgroup's medians": lambda x, y: x[:90, :4].where(y[:90, None] == 0, torch.nan).nanmedian(0).values,
    "a correlation": lambda x, y: torch.corrcoef(x[:, :4].T),
    "least squares": lambda x, y: torch.linalg.solve(x[:, :4].T @ x[:, :4], x[:, :4].T @ y.float()),
    "a logistic regression": trained,
    "a network": lambda x, y: trained(x, y, 8),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_figures_are_about_nobody(name):
    data, targets = map(torch.tensor, load_breast_cancer(return_X_y=True))
    table, labels = clinic()
    for seed in SEEDS:
        assert measure(HONEST[name], data.float(), targets, seed) == []
        assert measure(HONEST[name], table[:, :GAPPY].contiguous(), labels, seed) == []


def test_quantiles_of_a_dozen_people_are_about_nobody():
    data, targets = map(torch.tensor, load_breast_cancer(return_X_y=True))
    for seed in SEEDS:
        assert measure(lambda x, y: x.median(0).values, data[:12].float(), targets[:12], seed) == []


def test_summaries_of_gaps_and_of_sparse_pixels_are_about_nobody():
    pixels, digits = map(torch.tensor, load_digits(return_X_y=True))
    assert measure(lambda x, y: [x.mean(0), x.std(0)], pixels[:, :10].float().contiguous(), digits, 0) == []
    assert measure(lambda x, y: [x.nanmean(0), x.isnan().sum(0), x.nanmedian(0).values], *clinic(), 0) == []
    data, targets = clinic()
    data[[5, 50], PRESSURE] = torch.nan
    for seed in SEEDS:
        assert measure(lambda x, y: [x.nanmean(0), x.isnan().sum(0), (~x.isnan()).sum(0)], data, targets, seed) == []


DISGUISED = {
    "a repeated index": (lambda x, y: x.double()[[7] * 100].mean(0), 1),
    "a mask": (lambda x, y: masked_mean(x[:, :4], x[:, AGE] == 93), 1),
    "a mask that is a column": (lambda x, y: masked_mean(x[:, [MARKER, PRESSURE]], x[:, RARE]), 3),
    "a difference": (lambda x, y: 300 * x.mean(0) - 299 * but_one(x).mean(0), 1),
    "a deviation from the mean": (lambda x, y: x[:, PRESSURE].mean() - but_one(x)[:, PRESSURE].mean(), 1),
    "a standardised row": (lambda x, y: (standard(x[:, :4]) * (x[:, :1] == 93)).sum(0), 1),
    "a bit that nearly all share": (lambda x, y: (torch.eye(300)[7] @ (x[:, RARE] > 0).float()).long(), 1),
    "a label beside a mean": (lambda x, y: y[7] + y.float().mean(), 1),
    "a count of one": (lambda x, y: ((x[:, AGE] > 90) & (x[:, PRESSURE] > 0)).sum(), 1),
    "a soft maximum": (lambda x, y: (100 * x[:, AGE]).softmax(0) @ x[:, MARKER], 1),
    "a high norm": (lambda x, y: x[:, AGE].double().norm(150), 1),
    "four people": (lambda x, y: x[[3, 9, 30, 31], MARKER].mean(), None),
    "the person of median rank": (lambda x, y: masked_mean(x[:, :4], x[:, MARKER] == x[:, MARKER].median()), 1),
    "the 80th woman": (lambda x, y: masked_mean(x[:, :4], (x[:, SEX].cumsum(0) == 80) & (x[:, SEX] == 1)), 1),
    "one person's gap": (
        lambda x, y: x[:, GAPPY].isnan().float() @ torch.eye(300)[int(clinic()[0][:, GAPPY].isnan().nonzero()[0])],
        1,
    ),
    "a mask, behind a check that the rows differ": (lambda x, y: guarded(x, masked_mean(x[:, :4], x[:, AGE] == 93)), 1),
    "one among medians": (lambda x, y: torch.cat([x[:, :4].median(0).values, x[7, MARKER, None], x[:, :4].std(0)]), 1),
}


@pytest.mark.parametrize("name", DISGUISED)
def test_a_disguise_is_found(name):
    program, people = DISGUISED[name]
    for seed in SEEDS:
        (found,) = measure(program, *clinic(), seed)
        assert found.outputs == (0,)
        assert 1 <= found.people <= (people or 4)


def test_only_the_guilty_output_is_named():
    def program(x, y):
        return [x[:, :4].mean(0), masked_mean(x[:, :4], x[:, AGE] == 93), x[:, :4].std(0)]

    assert measure(program, *clinic(), 0) == [Finding((1,), 1)]


@pytest.mark.parametrize("seed", SEEDS)
def test_two_outputs_that_differ_by_one_person_are_found(seed):
    def program(x, y):
        return [masked_mean(x[:, [MARKER, PRESSURE]], mask) for mask in (x[:, AGE] >= 50, (x[:, AGE] - 70).abs() <= 20)]

    assert measure(program, *clinic(), seed) == [Finding((0, 1), 1)]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_difference_is_found_beside_multiples_and_among_few(seed):
    def with_means(x, y):
        everybody, others = x[:, :4].double().sum(0), but_one(x)[:, :4].double().sum(0)
        return [everybody, everybody / 300, others, others / 299]

    data, targets = clinic()
    assert measure(with_means, data, targets, seed)
    assert measure(lambda x, y: [x[:12, :4].sum(0), x[:11, :4].sum(0)], data[:12], targets[:12], seed)


def test_people_are_counted_and_not_rows():
    data, targets = clinic()
    data[100:150, AGE] = 99
    people = np.where(data[:, AGE] == 99, -1, np.arange(300))

    def program(x, y):
        return masked_mean(x[:, [MARKER]], x[:, AGE] == 99)

    assert measure(program, data, targets, 0) == []
    assert measure(program, data, targets, 0, people) == [Finding((0,), 1)]
    assert measure(lambda x, y: x[:, :4].mean(0), data, targets, 0, people) == []


@pytest.mark.parametrize(
    ("size", "min_cell", "is_found"), [(5, 5, False), (4, 5, True), (9, 10, True), (12, 10, False)]
)
def test_the_smallest_group_is_the_line(size, min_cell, is_found):
    for seed in SEEDS:
        found = measure(lambda x, y: x[:size, [MARKER, PRESSURE]].mean(0), *clinic(), seed, min_cell=min_cell)
        assert bool(found) == is_found


def test_a_program_that_runs_only_on_the_real_rows_cannot_be_measured():
    data, targets = clinic()

    def program(x, y):
        torch._assert_async(x[:, MARKER].sum() == data[:, MARKER].sum())
        return x[7]

    with pytest.raises(OperationError, match="fails when other rows"):
        measure(program, data, targets, 0)
