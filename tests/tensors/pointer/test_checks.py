"""torch's checks on values hold on pointers and in plans, wherever those run."""

import pytest
import torch
from torch.testing import assert_close

import syftnode as sy
from tests.checks import CHECKED


@pytest.mark.parametrize("name", CHECKED)
def test_a_pointer_fails_where_torch_does(alice, name):
    (code, cause), x = CHECKED[name], torch.randn(9, 5)
    assert_close(code(x.send(alice), 0).get(), code(x, 0))
    with pytest.raises((RuntimeError, IndexError), match=cause):
        code(x, 1)
    with pytest.raises(sy.OperationError, match=cause):
        code(x.send(alice), 1).get()


@pytest.mark.parametrize("name", [name for name in CHECKED if name not in ("assertion", "std", "multinomial")])
def test_a_result_that_failed_its_check_stays_failed(alice, name):
    code, cause = CHECKED[name]
    result = code(torch.randn(9, 5).send(alice), 1)
    for _ in range(2):
        with pytest.raises(sy.OperationError, match=cause):
            (result + 1).get()


@pytest.mark.parametrize("decompose", [torch.linalg.eig, torch.linalg.eigh])
def test_a_loss_may_not_depend_on_the_phase_of_an_eigenvector(alice, decompose):
    def gradient(matrix, loss):
        matrix = matrix.detach().requires_grad_()
        loss(decompose(matrix + matrix.mH).eigenvectors[1]).sum().backward()
        return matrix.grad

    def size(vector):
        return vector.abs().pow(3)

    matrix = torch.randn(3, 3, dtype=torch.complex128)
    assert_close(gradient(matrix.send(alice), size).get(), gradient(matrix, size))
    for each in (matrix, matrix.send(alice)):
        with pytest.raises(RuntimeError, match="ill-defined"):
            gradient(each, torch.imag).tolist()


def python_assertion(x, wrong):
    torch._assert((x.abs() > 9 * wrong).all(), "too small")
    return x.sum()


def on_a_number(x, wrong):
    torch._check((x.abs().max() - 9 * wrong).item() > 0)
    return x.sum()


def on_a_truth_value(x, wrong):
    torch._check_tensor_all(x.abs() > 9 * wrong)
    return x.sum()


def with_an_unused_result(x, wrong):
    torch.linalg.cholesky(x.T @ x * (1 - 2 * wrong))
    return x.sum()


IN_PLANS = {
    **{name: CHECKED[name] for name in ("cholesky", "solve", "quantile", "assertion", "one_hot")},
    "python_assertion": (python_assertion, "too small"),
    "number": (on_a_number, "break an assumption"),
    "truth value": (on_a_truth_value, "break an assumption"),
    "unused": (with_an_unused_result, "positive-definite"),
    "distribution": (lambda x, wrong: torch.distributions.Normal(x, 1.0 - wrong).log_prob(x), "outside its range"),
}


@pytest.mark.parametrize("name", IN_PLANS)
def test_a_plan_fails_where_torch_does(links, tmp_path, name):
    (code, cause), x = IN_PLANS[name], torch.randn(9, 5)
    sy.func2plan()(code).build(x, torch.tensor(0)).save(tmp_path / "plan")
    plan = sy.Plan.load(tmp_path / "plan")
    with sy.connect(links["alice"]) as node:
        remote = plan.send(node)
        for run in (
            plan,
            lambda *inputs: plan(*[each.send(node) for each in inputs]).get(),
            lambda *inputs: remote(*[each.send(node) for each in inputs]).get(),
        ):
            assert_close(run(x, torch.tensor(0)), code(x, torch.tensor(0)))
            with pytest.raises((RuntimeError, sy.PlanError), match=cause):
                run(x, torch.tensor(1))


def test_a_plan_from_torchscript_keeps_its_checks():
    def whiten(x: torch.Tensor) -> torch.Tensor:
        return torch.linalg.cholesky(x)

    plan = sy.func2plan()(torch.jit.script(whiten)).build(torch.eye(2))
    with pytest.raises(torch.linalg.LinAlgError):
        plan(-torch.eye(2))
