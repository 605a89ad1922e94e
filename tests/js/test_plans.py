"""Each language reads and runs the other's plans, and JavaScript trains them."""

import copy

import pytest
import torch
from torch import nn

import syftnode as sy
from tests.js.tools import javascript
from tests.support import approving, made_up_table


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2))
    return module, sy.Plan.from_module(module, torch.zeros(3, 5))


def test_each_runs_the_others_double_and_abs(link, codec):
    @sy.func2plan(args_shape=[(-1, 3)])
    def double_abs(x):
        return (x + x).abs()

    x = torch.randn(4, 3)
    theirs, result, listing = javascript(
        """
        const own = plan([[-1, 3]], (x) => x.add(x).abs(), { name: "double_abs" });
        const remote = node.send(given.plan);
        await assert.rejects(remote.run(tensor([1, 2])).get(), sy.PlanError);
        assert.throws(() => remote.run(), sy.PlanError);
        assert.throws(() => remote.run([1, 2, 3]), sy.PlanError);
        assert.deepEqual(await node.send(own).run(given.x).get(), await remote.run(node.send(given.x)).get());
        return [own, await remote.run(given.x).get(), `${given.plan}`];
        """,
        link=link,
        codec=codec,
        plan=double_abs,
        x=x,
    )
    assert torch.equal(result, (x + x).abs())
    assert torch.equal(theirs(x), result)
    assert (theirs.digest, listing) == (double_abs.digest, str(double_abs))


def test_a_plan_with_state_constants_and_several_results(link):
    x, rows, weight = torch.randn(4, 3), torch.tensor([2, 0]), torch.randn(2, 3)
    built, results = javascript(
        """
        const body = (x, rows, { weight }) => {
          const scores = x.op("index_select", 0, rows).linear(weight).add(tensor([10, 20]));
          return { best: scores.max(1), both: [op("cat", [scores, scores]), rows.mul(float(2))], version: 3 };
        };
        const built = plan([[-1, 3], { dtype: "int64", shape: [-2] }], body, { state: { weight: given.weight } });
        const { best, both, version } = node.send(built).run(given.x, given.rows);
        return [built, [...(await Promise.all([best.indices, ...both].map((each) => each.get()))), version]];
        """,
        link=link,
        x=x,
        rows=rows,
        weight=weight,
    )
    scores = x[rows] @ weight.T + torch.tensor([10, 20])
    expected = [scores.argmax(1), torch.cat([scores, scores]), rows * 2.0, 3]
    here = built(x, rows)
    torch.testing.assert_close(results, expected)
    torch.testing.assert_close([here["best"]["indices"], *here["both"], here["version"]], expected)
    assert [name for name, _ in built.named_parameters()] == ["weight"]


def test_it_runs_and_fetches_plans_that_python_published(clinic, link, network):
    module, published = network
    extremes = sy.func2plan(args_shape=[(-1, 5)])(lambda x: (x * 2.0).max(1))
    x = torch.randn(6, 5)
    with clinic.connect("grace") as python:
        published.copy().tag("#network").send(python).publish()
        extremes.tag("#extremes").send(python).publish()
    evaluated, trained, indices, fetched, listing = javascript(
        """
        const [[network], [extremes]] = await Promise.all([node.search("#network"), node.search("#extremes")]);
        assert.deepEqual([network.publisher, network.inputs], ["grace", [{ dtype: "float32", shape: [-1, 5] }]]);
        const fetched = await network.get();
        const outputs = [network.eval().run(given.x), node.send(fetched).run(given.x), extremes.run(given.x)[1]];
        return [...(await Promise.all(outputs.map((each) => each.get()))), fetched, `${fetched}`];
        """,
        link=link,
        x=x,
    )
    torch.testing.assert_close(evaluated, copy.deepcopy(module).eval()(x))
    torch.testing.assert_close(trained, copy.deepcopy(module).train()(x))
    assert torch.equal(indices, x.argmax(1))
    assert (fetched.digest, fetched.tags) == (published.digest, {"#network"})
    assert "parameter 0.weight: float32[4, 5]" in listing
    assert "if not training" in listing


@pytest.mark.parametrize("dataset", ["open", "ward"])
def test_a_job_trains_as_torch_does(clinic, link, network, dataset):
    module, start = network
    with approving([clinic]) as seen:
        trained, losses = javascript(
            """
            const rows = await node.dataset(given.dataset);
            const job = await rows.train(given.start, { rounds: 3, optimizerArgs: { lr: 0.5 }, reason: "from a page" });
            const heard = [];
            const { model, rounds } = await job.result({ onRound: (round) => heard.push(round) });
            assert.deepEqual([heard, await job.status()], [rounds, "done"]);
            return [model, rounds.map((round) => round.loss)];
            """,
            link=link,
            dataset=dataset,
            start=start,
        )
    data, targets, _ = made_up_table(0)
    local, expected = copy.deepcopy(module), []
    optimizer = torch.optim.SGD(local.parameters(), lr=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        expected.append(nn.functional.cross_entropy(local(data), targets))
        expected[-1].backward()
        optimizer.step()
    torch.testing.assert_close(dict(trained.state_dict()), dict(local.state_dict()))
    assert losses == pytest.approx([loss.item() for loss in expected], rel=1e-5)
    assert [request.reason for request in seen] == ["from a page"] * (dataset == "ward")


def test_a_job_of_its_own_plan_is_denied_or_paid_for(clinic, link):
    with approving([clinic], lambda _, request: ("deny", "not today")):
        javascript(
            """
            const state = { weight: tensor(new Float32Array(10), { shape: [2, 5] }), bias: tensor([0, 0]) };
            const model = plan([[-1, 5]], (x, { weight, bias }) => x.linear(weight, bias), { state });
            const [ward, budgeted] = await Promise.all([node.dataset("ward"), node.dataset("budgeted")]);
            await assert.rejects(ward.train(model, { batch_size: 8 }), /no option "batch_size"/);
            await assert.rejects(ward.train(model, { optimizer: "guess" }), sy.TrainingError);
            const denied = await ward.train(model);
            await assert.rejects(denied.result(), { name: "RequestDeniedError", message: /not today/ });

            const before = await budgeted.budget();
            const gaps = { fillna: { c0: 0.5 }, dropna: true };
            const job = await budgeted.train(model, { rounds: 2, batchSize: 10, dp: { epsilon: 2 }, ...gaps });
            const { model: trained, rounds, epsilon } = await job.result();
            assert.deepEqual([epsilon, rounds[1].loss, before - (await budgeted.budget())], [2, null, 2]);
            assert.ok(trained.state.weight.data.every((value) => value !== 0));
            """,
            link=link,
        )
