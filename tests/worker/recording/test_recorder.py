"""Ordinary torch on private tensors: an approved result is what plain torch gives on the real rows."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import syftnode as sy
from syftnode.protocol import messages as m


def same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def train(make_model, make_optimizer, data, targets, place):
    torch.manual_seed(1)
    model = place(make_model())
    optimizer = make_optimizer(model.parameters())
    for _ in range(2):
        for batch in torch.randperm(len(data)).split(16):
            optimizer.zero_grad()
            F.cross_entropy(model(data[batch]), targets[batch]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    return model, optimizer


class Recurrent(nn.Module):
    def __init__(self, kind=nn.LSTM):
        super().__init__()
        self.layer, self.head = kind(1, 3, batch_first=True), nn.Linear(3, 2)

    def forward(self, x):
        return self.head(self.layer(x.unsqueeze(-1))[0][:, -1])


def mlp():
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(0.3), nn.Linear(8, 2))


@pytest.mark.parametrize(
    ("make_model", "make_optimizer"),
    [
        (mlp, torch.optim.Adam),
        (mlp, lambda parameters: torch.optim.AdamW(parameters, foreach=True)),
        (Recurrent, lambda parameters: torch.optim.SGD(parameters, lr=0.1, momentum=0.9)),
        (lambda: Recurrent(nn.GRU), lambda parameters: torch.optim.SGD(parameters, lr=0.1)),
    ],
)
def test_a_whole_training_loop(hospital, ann, ward, make_model, make_optimizer):
    local, _ = train(make_model, make_optimizer, hospital.data, hospital.targets, lambda model: model)
    remote, optimizer = train(make_model, make_optimizer, ward.data, ward.targets, lambda model: model.send(ann))
    weight = next(remote.parameters())
    state = [value for value in optimizer.state[weight].values() if isinstance(value, sy.PointerTensor)]
    assert isinstance(weight.grad, sy.PrivateTensor)
    for reveal in (remote.get, weight.get, weight.grad.get, *(value.get for value in state)):
        with pytest.raises(sy.GetNotPermittedError, match=r"\.request\("):
            reveal()
    same(hospital.approve_as_needed(remote.request("a model")), dict(local.state_dict()))


@pytest.mark.parametrize("foreach", [None, True])
def test_a_recurrent_layer_on_public_rows_with_private_labels(hospital, ward, foreach):
    """Its run is public, and its gradient is not. After a step with `foreach`, its parameters only look public."""

    def program(place, targets):
        torch.manual_seed(1)
        model, rows = place(Recurrent(nn.GRU)), place(torch.randn(len(targets), 4))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=foreach)
        model(rows).sum().backward()
        for _ in range(2):
            optimizer.zero_grad()
            F.cross_entropy(model(rows) + model(rows * 2), targets).backward()
            optimizer.step()
        return model

    remote = program(lambda value: value.send(ward.location), ward.targets)
    with pytest.raises(sy.GetNotPermittedError):
        remote.layer.weight_hh_l0.get()
    same(
        hospital.approve_as_needed(remote.request("a model")),
        dict(program(lambda value: value, hospital.targets).state_dict()),
    )


def test_a_plan(hospital, ann, ward):
    model = mlp().eval()
    plan = sy.Plan.from_module(model, torch.zeros(3, 5))
    result = plan.send(ann)(ward.data)
    assert isinstance(result, sy.PrivateTensor)
    torch.testing.assert_close(hospital.approve(result.mean(0).request("a plan")), model(hospital.data).mean(0))


def test_writing_private_values_makes_every_view_private(hospital, ann, ward):
    def program(buffer, data):
        views = [
            buffer[2],
            buffer.t(),
            buffer.view(torch.int32),
            buffer.view(-1)[1::5],
            torch.view_as_complex(buffer).conj(),
        ]
        before = buffer.sum()
        buffer[0, 1] = data[3, 2]
        buffer[1] += 1
        return before, views

    start = torch.arange(6.0).view(3, 2)
    pointer = start.send(ann)
    before, views = program(pointer, ward.data)
    assert before.item() == 15
    for view in (pointer, *views):
        with pytest.raises(sy.GetNotPermittedError):
            view.get()
        with pytest.raises(sy.GetNotPermittedError):
            (view + 0).get()
    expected = [view.resolve_conj() for view in program(start, hospital.data)[1]]
    same(hospital.approve_as_needed(ann.request(views, "views")), expected)


def test_public_inputs_are_filed_as_they_were_when_used(hospital, ann, ward):
    weights = torch.ones(5).send(ann)
    first = ward.data @ weights
    weights[1:].zero_()
    second = ward.data @ weights
    weights.fill_(9)
    request = ann.request({"first": first.sum(), "second": second.sum(), "own": weights}, "two sums")
    first.zero_()
    data = hospital.data
    expected = {
        "first": (data @ torch.ones(5)).sum(),
        "second": (data @ torch.eye(5)[0]).sum(),
        "own": torch.full((5,), 9.0),
    }
    same(hospital.approve_as_needed(request), expected)


def test_random_programs_of_views_and_writes_agree_with_torch(hospital, ann, ward):
    def program(seed, data, place):
        choose = random.Random(seed).choice
        pool = [place(torch.arange(25.0).view(5, 5) * n) for n in (1, 2, 3)] + [data[:5] * 1]
        for _ in range(25):
            a, b = choose(pool), choose(pool)
            choose(
                [
                    lambda: pool.append(a.t()),  # noqa: B023
                    lambda: pool.append(a[:].detach()),  # noqa: B023
                    lambda: pool.append(a + b),  # noqa: B023
                    lambda: a[1:3].add_(b[:2].clone()),  # noqa: B023
                    lambda: a.copy_(b.clone()),  # noqa: B023
                    lambda: a[0].zero_(),  # noqa: B023
                    lambda: a.mul_(0.5),  # noqa: B023
                    lambda: a.t_(),  # noqa: B023
                    lambda: torch.sub(b.clone(), 1, out=a),  # noqa: B023
                ]
            )()
        return choose(pool), choose(pool)

    results = [program(seed, ward.data, lambda tensor: tensor.send(ann)) for seed in range(40)]
    expected = [program(seed, hospital.data, lambda tensor: tensor) for seed in range(40)]
    same(hospital.approve_as_needed(ann.request(results, "many programs")), expected)


def test_results_that_only_the_node_can_lay_out(hospital, ann, ward):
    def program(data):
        torch.manual_seed(3)
        keep = torch.arange(40) % 3 == 0
        eval_norm = F.batch_norm(data, data.mean(0), data.var(0))
        svd = torch.linalg.svd(data, full_matrices=False)
        drawn = F.one_hot(torch.multinomial(data.abs(), 2), 5)
        return [
            torch.fft.rfft(data),
            svd.S,
            data[keep].sum(0),
            eval_norm,
            drawn,
            data.sort(0),
            torch.where(data > 0, data, 0),
        ]

    same(hospital.approve_as_needed(ann.request(program(ward.data), "odds and ends")), program(hospital.data))


def test_a_raw_client_needs_no_layouts_and_may_use_composite_operators(hospital, ann, ward):
    data = m.Ref(ward.data.id_at_location)
    ann.channel.send(m.Operation("numpy_T", (data,), ("transposed",)))
    ann.channel.send(m.Operation("matmul", (m.Ref("transposed"), data), ("gram",)))
    assert ann.channel.ask(m.GetShape("gram")) == (5, 5)
    request = ann.requests[ann.channel.ask(m.FileRequest("raw", m.Ref("gram"))).id]
    same(hospital.approve(request), hospital.data.T @ hospital.data)


@pytest.mark.parametrize(
    ("depends", "alternative"),
    [
        (lambda x: x[x > 0], "torch.where"),
        (lambda x: x.masked_select(x > 0), "torch.where"),
        (lambda x: x.nonzero(), "torch.where"),
        (lambda x: x.unique(), "sort"),
        (lambda x: x[0].long().bincount(), "histc"),
        (lambda x: x[0].repeat_interleave(x[1].long()), "gather"),
        (lambda x: torch.linalg.lstsq(x, x), "pinv"),
    ],
)
def test_a_shape_that_depends_on_values_is_refused_with_an_alternative(ward, depends, alternative):
    with pytest.raises(sy.GetNotPermittedError, match=f"would depend on private values.*{alternative}"):
        depends(ward.data)


def test_a_mistake_is_reported_as_it_would_be_on_public_data(ann, ward):
    with pytest.raises(sy.OperationError, match=r"aten\.mm failed.*40x5 and 40x5"):
        ward.data @ ward.data
    for write in (
        lambda: ward.data.add_(1),
        lambda: ward.targets[3:].zero_(),
        lambda: ward.mock.data.copy_(ward.data[:12]),
    ):
        with pytest.raises(sy.ReadOnlyError):
            write()


def test_a_failure_before_a_private_update_stops_the_request(ann, ward):
    total = ward.data.sum(0)
    total += torch.ones(3).send(ann).index_select(0, torch.full((5,), 9))
    with pytest.raises(sy.OperationError, match="index_select"):
        ann.synchronize()
    with pytest.raises(sy.OperationError, match="in-place update did not happen"):
        total.request("a sum that is not what it seems")


def test_the_same_code_rehearses_on_the_mock(hospital, ann, ward):
    assert (ward.private, ward.mock.private, ward.description) == (True, False, "Admissions")
    assert (ward.mock.columns, ward.mock.classes) == (ward.columns, ["no", "yes"])
    assert [dataset.name for dataset in ann.search("#cardiology")] == ["ward"]
    before = hospital.run("requests", "list", "--json")
    same(ward.mock.data.mean(0).request("a rehearsal").result(0), hospital.mock.mean(0))
    assert hospital.run("requests", "list", "--json") == before


def test_a_stored_plan_that_is_given_private_state_is_private(ann, ward):
    remote = sy.Plan.from_module(nn.Linear(5, 1), torch.ones(2, 5)).tag("#mine").send(ann)
    remote.weight.data = ward.data[:1].clone()
    (found,) = ann.search("#mine")
    for reveal in (found.get, remote.publish):
        with pytest.raises(sy.GetNotPermittedError):
            reveal()
