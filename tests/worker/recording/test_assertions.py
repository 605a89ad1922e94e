"""A request carries torch's checks on what it computes, and no others."""

import re

import pytest
import torch
from torch import nn

import syftnode as sy
from syftnode.protocol import messages as m
from tests.checks import CHECKED, gram
from tests.support import approving, made_up_table, write_table


def fails(hospital, request):
    """What the owner is told. The requester learns only that it failed."""
    with pytest.raises(sy.RequestFailedError, match="only the owner") as failure:
        hospital.approve(request)
    assert "aten" not in str(failure.value)
    return hospital.show(request)["error"]


def test_an_approved_program_fails_where_torch_does(hospital, ann, ward):
    right = {name: code(ward.data, 0) for name, (code, _) in CHECKED.items()}
    expected = {name: code(hospital.data, 0) for name, (code, _) in CHECKED.items()}
    torch.testing.assert_close(hospital.approve(ann.request(right, "all in order")), expected)
    for name, (code, cause) in CHECKED.items():
        ann.clear_objects()
        assert re.search(cause, fails(hospital, code(ann.datasets["ward"].data, 1).request(name))), name


def test_a_rehearsal_on_the_mock_fails_every_time(ward):
    factor = torch.linalg.cholesky(-gram(ward.mock.data))
    for _ in range(2):
        with pytest.raises(sy.OperationError, match="positive-definite"):
            factor.request("a rehearsal").result()


def test_a_failed_public_factor_cannot_go_into_a_request(ann, ward):
    factor = torch.linalg.cholesky(-torch.eye(5).send(ann))
    with pytest.raises(sy.OperationError, match="positive-definite"):
        ann.synchronize()
    with pytest.raises(sy.OperationError, match="positive-definite"):
        (ward.data @ factor).request("garbage")


def test_a_check_goes_with_a_gradient_a_plan_and_an_out_argument(hospital, ann, ward):
    x, weight = ward.data, torch.ones(5).send(ann).requires_grad_()
    torch.linalg.solve(gram(x) * 0, weight).sum().backward()
    plan = sy.func2plan([(-1, 5)])(lambda rows: torch.linalg.inv(gram(rows) * 0)).send(ann)
    out = torch.zeros(5, 5).send(ann)
    torch.linalg.inv(gram(x) * 0, out=out)
    for result in (weight.grad, plan(x), out):
        assert "singular" in fails(hospital, result.request("it is singular"))


def test_a_failed_factorisation_leaves_other_results_alone(hospital, ward):
    products = gram(ward.data)
    torch.linalg.cholesky(-products)
    status = torch.linalg.cholesky_ex(-products).info
    assert hospital.approve(products.request("the products")).equal(gram(hospital.data))
    assert hospital.approve(status.request("whether it would work")).item() == 1


def test_a_whole_operator_from_another_client_is_checked_on_the_real_values_alone(hospital, ann, ward):
    def inverse(matrix):
        (handle,) = ann.channel.ask(m.Operation("linalg_inv", (m.Ref(matrix.id_at_location),))).results
        return sy.PointerTensor.from_handle(handle).request("its inverse")

    assert hospital.approve(inverse(gram(ward.data))).equal(gram(hospital.data).inverse())
    assert "singular" in fails(hospital, inverse(gram(ward.data) * 0))


def with_own_weights(x, y, node):
    return nn.Linear(5, 1).send(node)(x).square().mean() < 0


def in_two_steps(x, y, node):
    valid = y >= 0
    valid &= x[:, 1] > 0
    return valid.all()


# A condition, and whether a request for the sum of the second column carries it.
CONDITIONS = {
    "on that column": (lambda x, y, node: (x[:, 1] > 0).all(), True),
    "on all columns": (lambda x, y, node: x.abs().max() < 0, True),
    "on that column and the targets": (lambda x, y, node: (x[:, 1] > y).all(), True),
    "built in place": (in_two_steps, True),
    "on another column": (lambda x, y, node: (x[:, 0] > 0).all(), False),
    "on other rows": (lambda x, y, node: (x[30:] > 0).all(), False),
    "on the targets": (lambda x, y, node: (y > 0).all(), False),
    "on another computation": (lambda x, y, node: (x[:, 1] * y).sum() > 1e9, False),
    "on a model's loss": (with_own_weights, False),
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_which_assertions_a_request_carries(hospital, ann, ward, name):
    condition, is_carried = CONDITIONS[name]
    torch._assert_async(condition(ward.data, ward.targets, ann), "it is false")
    request = ward.data[:30, 1].sum().request(name)
    if is_carried:
        assert "it is false" in fails(hospital, request)
    else:
        reading = hospital.show(request)["datasets"]["ward"]
        assert (reading["columns"], reading["rows_read"], reading["targets"]) == (["c1"], 30, False)
        assert hospital.approve(request).equal(hospital.data[:30, 1].sum())


def test_a_distributions_validation_is_refused_or_kept_by_a_plan(hospital, ward):
    def likelihood(x, scale):
        # It is the default, until anything in the process calls torch.compile.
        return torch.distributions.Normal(0.0, scale, validate_args=True).log_prob(x).sum()

    x, rows = ward.data, hospital.data
    with pytest.raises(sy.GetNotPermittedError):
        likelihood(x, x.abs())
    plan = sy.func2plan([(-1, 5), (-1, 5)])(likelihood)
    torch.testing.assert_close(hospital.approve(plan(x, x.abs()).request("valid")), likelihood(rows, rows.abs()))
    assert "outside its range" in fails(hospital, plan(x, x).request("negative scales"))


class Guarded(nn.Linear):
    def forward(self, x):
        torch._assert((x.abs() < 100).all(), "a value is out of range")
        return super().forward(x)


def test_a_models_check_fails_its_job_and_keeps_it_from_being_vetted(hospital, ann, tmp_path):
    data, _, labels = made_up_table(2, rows=400)
    data[7, 0] = 1000
    table = write_table(tmp_path / "t.csv", data, labels)
    hospital.run("data", "add", "outlier", table, "--target", "label", "--epsilon", "4")
    model = sy.Plan.from_module(Guarded(5, 2), data[:2])

    def fit(**options):
        sy.fit(model, [ann], "outlier", sy.TrainConfig(batch_size=50), rounds=1, progress=False, **options)

    def latest():
        return hospital.run("requests", "list", "--json")[-1]

    with pytest.raises(sy.RequestTimeoutError):
        fit(dp=sy.DP(1), approval_timeout=0)
    assert "assert_async" in " ".join(latest()["job"]["unvetted"])
    with approving([hospital]):
        for run in (fit, lambda: sy.evaluate(model, [ann], "outlier")):
            with pytest.raises(sy.SyftError, match="only the owner sees it") as failure:
                run()
            assert "out of range" not in str(failure.value)
            assert "a value is out of range" in latest()["error"]
