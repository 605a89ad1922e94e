"""One pointer: what it knows, what it fetches, and how it fails."""

import asyncio
import copy
import gc
import io
import pickle
import tracemalloc
from unittest import mock

import numpy as np
import psutil
import pytest
import torch

import syftnode as sy
from tests.tensors.twins import as_local, assert_same, no_round_trip


def test_shape_dtype_length_and_repr_need_no_round_trip(alice):
    with no_round_trip(alice):
        p = torch.ones(3, 4, dtype=torch.int64).send(alice)
        assert (p.size(), p.dtype, len(p), (p.T / 2).dtype) == ((3, 4), torch.int64, 3, torch.float32)
        assert f"{p}" == f"PointerTensor(shape=(3, 4), dtype=int64, on 'alice', id={p.id_at_location})"


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.max(0),
        lambda x: x.sort(1),
        lambda x: x.topk(2),
        lambda x: x.svd(),
        lambda x: x.slogdet(),
        lambda x: x.cummin(0),
        lambda x: x.aminmax(dim=0),
        torch.linalg.qr,
        torch.linalg.eigh,
        lambda x: torch.linalg.lstsq(x, x, driver="gelsd"),
    ],
)
def test_results_keep_their_type_and_field_names(alice, call):
    x = torch.randn(4, 4)
    expected, actual = call(x), call(x.send(alice))
    assert type(actual) is type(expected)
    for field in type(expected).__match_args__:
        assert_same(getattr(actual, field), getattr(expected, field))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x[x > 2],
        lambda x: x.nonzero(),
        lambda x: torch.where(x > 2),
        lambda x: x.unique(return_counts=True),
        lambda x: x.bincount(),
        lambda x: x.repeat_interleave(x),
        lambda x: torch.nn.functional.one_hot(x),
        lambda x: x[: x[0]],
        lambda x: x[x[0]],
        lambda x: x.tensor_split(x[:2].sort().values),
    ],
)
def test_shapes_that_depend_on_values_are_never_remembered(alice, call):
    for values in ([1, 3, 3, 0], [2, 1, 5, 7]):
        x = torch.tensor(values)
        assert_same(call(x.send(alice)), call(x))


def test_python_values_are_fetched(alice):
    p = torch.tensor([[1.5, 2.0]]).send(alice)
    assert (p[0, 0].item(), float(p[0, 0]), int(p[0, 1]), complex(p[0, 1])) == (1.5, 1.5, 2, 2)
    assert (bool(p[0, 0] > 1), bool(p[0, 0] > 2), 2.0 in p, 3.0 in p) == (True, False, True, False)
    assert (p.tolist(), f"{p.sum():.2f}", "abc"[p.long()[0, 1]]) == ([[1.5, 2.0]], "3.50", "c")
    assert [each.item() for each in p[0]] == [1.5, 2.0]
    assert p.equal(p + 0)
    assert not torch.allclose(p, p + 1)
    with pytest.raises(RuntimeError, match="ambiguous"):
        bool(p)


def test_numpy_is_a_copy_that_refuses_writes(alice):
    p = torch.arange(3.0).send(alice)
    assert p.numpy().tolist() == np.asarray(p).tolist() == np.array(p, dtype=int).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="read-only"):
        p.numpy()[0] = 1
    with pytest.raises(RuntimeError, match="detach"):
        p.requires_grad_().numpy()


@pytest.mark.parametrize(
    "call",
    [
        pickle.dumps,
        lambda p: torch.save(p, io.BytesIO()),
        torch.from_dlpack,
        lambda p: torch.tensor([p[0], p[1]]),
        lambda p: p.apply_(abs),
        lambda p: p.map_(p, max),
        lambda p: p.share_memory_(),
        lambda p: p.untyped_storage().tolist(),
        lambda p: p.untyped_storage().clone(),
        lambda p: torch.zeros(3).set_(p),
        lambda p: setattr(torch.zeros(3), "data", p),
        lambda p: p.to_sparse(),
        lambda p: p.to("meta"),
    ],
)
def test_what_needs_local_memory_says_so(alice, call):
    with pytest.raises(sy.SyftError, match=r"get\(\)|item\(\)|device"):
        call(torch.ones(3).send(alice))


def test_new_tensors_from_pointers(alice):
    def program(put):
        p = put(torch.arange(3.0))
        made = p.new_zeros(2), p.new_full((2,), 3), p.new_tensor([4, 4]) + p[0], p.new(2, 2).fill_(1) * p[1]
        return *made, torch.as_tensor(p), torch.asarray(p, copy=True), p.type(torch.int8)

    as_local(alice, program)


def test_a_pointer_hides_nothing_of_a_tensor_by_accident():
    for kind in (sy.PointerTensor, sy.MultiPointerTensor):
        ours = [base for base in kind.__mro__ if base.__module__.startswith("syftnode")]
        added = {name for base in ours for name in vars(base) if not name.startswith("__")}
        assert {name for name in added if hasattr(torch.Tensor, name)} <= {
            *("tag", "tags", "describe", "description", "request"),  # syftnode's own verbs
            *("data", "backward", "tolist", "numpy", "apply_", "map_", "map2_", "share_memory_"),
            *("untyped_storage", "is_shared"),
        }


def test_assigning_data_rebinds_the_pointer(alice):
    def program(put):
        p, q = put(torch.zeros(2)).requires_grad_(), put(torch.arange(6.0).view(2, 3))
        old = p.detach()
        p.data = q.T
        q.add_(1)
        p.data.mul_(2)
        (p * p).sum().backward()
        r = put(torch.zeros(2))
        r.data = torch.tensor([1.0, 2.0, 3.0])
        return p, q, old, p.grad, r

    as_local(alice, program)


def test_views_share_memory_and_relayouts_do_not_spread(alice):
    def program(put):
        p = put(torch.arange(12.0).view(3, 4))
        row, alias, shallow = p[1], p.detach(), copy.copy(p)
        p.t_()
        row.mul_(2)
        alias[0] = -1
        p.unsqueeze_(0)
        grown = put(torch.ones(2)).resize_(2, 3).fill_(2)
        return p, row, alias, shallow, grown, put(torch.ones(1)).set_(row).add_(1)

    as_local(alice, program)


def test_a_write_to_a_saved_tensor_is_caught_by_autograd(alice):
    p = torch.ones(3).send(alice).requires_grad_()
    y = p.exp()
    y.detach()[0] = 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_scalars_that_are_equal_but_differ_in_type(alice):
    def program(put):
        p = put(torch.tensor([True, False]))
        return [p + True, p + 1, p + 1.0, p + 1j, p * np.float32(2), p * np.int64(2), p + torch.tensor(1.0).double()]

    as_local(alice, program)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_default_dtype_is_the_clients(alice, dtype):
    def program(put):
        p, q = put(torch.tensor([1, 3, 2**25 + 1])), put(torch.tensor([0.1, 0.2, 0.3], dtype=torch.float32))
        results = p / 3, p * 0.1, p.sqrt(), p.sigmoid(), torch.atan2(p, p + 1), p / q, q / 3, p.logsumexp(0)
        compared = p == 2.0**25, p > 2.0**25, torch.div(p, 7, out=put(torch.zeros(3, dtype=torch.float64)))
        return results, compared, torch.where(p > 1, p, 0.1), torch.ldexp(p, p.clamp(max=2)), p.clamp(min=1.5)

    torch.set_default_dtype(dtype)
    try:
        as_local(alice, program)
    finally:
        torch.set_default_dtype(torch.float32)


def test_seeds_give_the_local_numbers(alice):
    def program(put):
        p, own = put(torch.full((40,), 0.5)), torch.Generator().manual_seed(5)
        drawn = [torch.rand_like(p), torch.rand(2), p.bernoulli(), p.multinomial(3), torch.poisson(p), torch.rand(2)]
        return *drawn, p.clone().normal_(generator=own), torch.rand(2, generator=own), torch.normal(p, p)

    as_local(alice, program)


def test_a_product_of_mismatched_shapes_names_node_and_operator(alice):
    p = torch.ones(2, 3).send(alice)
    with pytest.raises(sy.OperationError, match=r"aten\.mm failed on node 'alice'.*2x3 and 2x3"):
        p @ p
    assert (p @ p.T).tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize("index", [7, [7], torch.tensor([7]), (0, 0)])
def test_an_index_out_of_range_names_node_and_operator(alice, index):
    p = torch.ones(3).send(alice)
    with pytest.raises(sy.OperationIndexError, match=r"aten\.(select|index).* on node 'alice'"):
        p[index].get()
    assert p[2].item() == 1


def test_a_failed_update_is_never_lost(alice):
    p = torch.zeros(3).send(alice)
    p.index_add_(0, torch.tensor([7]), torch.ones(1).send(alice))
    with pytest.raises(sy.OperationError, match="index_add_"):
        alice.synchronize()
    with pytest.raises(sy.OperationError, match=r"recover\(\)"):
        (p + 1).get()
    alice.recover()
    assert (p + 1).tolist() == [1, 1, 1]


def test_an_object_goes_with_its_last_pointer(alice):
    p = torch.ones(3).send(alice)
    alias = p.detach()
    assert p.get().equal(p.get())
    del p
    assert (alice.objects_count(), alias.sum().item()) == (1, 3)
    del alias
    assert alice.objects_count() == 0


def test_a_long_chain_keeps_one_object_and_flat_memory(alice):
    def advance(p, count):
        for _ in range(count):
            p = p + 1
        alice.synchronize()
        return p

    def resident():
        return {process.pid: process.memory_info().rss for process in (me, *me.children(recursive=True))}

    me = psutil.Process()
    p = advance(torch.zeros(256).send(alice), 10_000)
    before = resident()
    p = advance(p, 90_000)
    # One kilobyte kept for each step, at either end, would be 90 MB.
    assert max(size - before.get(pid, size) for pid, size in resident().items()) < 16 * 2**20
    assert (alice.objects_count(), p[0].item()) == (1, 100_000)


def test_a_chain_leaves_nothing_in_the_client(alice):
    p = torch.zeros(1).send(alice) + 1
    tracemalloc.start()
    try:
        for step in range(2000):
            p = p * (1.0 + step) + step
        alice.synchronize()
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 2000 * 100
    finally:
        tracemalloc.stop()


def test_only_the_row_crosses_the_wire(alice):
    big = torch.randn(1000, 1000)
    p, codec = big.send(alice), alice.channel._codec
    alice.synchronize()
    with mock.patch.object(alice.channel, "_codec", mock.Mock(wraps=codec)) as spy:
        row, column = p[0].get(), p[:, 0].get()
    assert_same((row, column), (big[0], big[:, 0]))
    assert 8000 < sum(len(call.args[0]) for call in spy.decode.call_args_list) < 8400


async def test_two_nodes_inside_a_running_event_loop(open_node):
    first, second = open_node("alice"), open_node("bob")
    p, q = torch.ones(2).send(first), torch.zeros(2).send(second)
    assert (p.get().tolist(), q.get().tolist()) == ([1, 1], [0, 0])
    assert [each.tolist() for each in await asyncio.gather((p + 1).aget(), (q + 1).aget())] == [[2, 2], [1, 1]]


def test_tags_and_descriptions_are_found_by_search(alice):
    p = torch.ones(2).tag("#a").describe("ones").send(alice).tag("#b")
    (found,) = alice.search("#a", "#b")
    assert (found.tags, found.description, found.tolist()) == ({"#a", "#b"}, "ones", [1, 1])
    assert (p + 1).tags == frozenset()


def test_views_and_writes_in_inference_mode(alice):
    def program(put):
        p = put(torch.arange(6.0).view(2, 3))
        with torch.inference_mode():
            made = p * 2
            p[0].add_(1)
            p.T.detach()[0] = 7
            seen = [p.chunk(2), p.reshape(-1), p.data, made[1], made.t_()]
            p.unsqueeze_(0)
        return seen, made[0], p.add_(1), p.is_inference(), made.is_inference()

    as_local(alice, program)


def test_one_hot_checks_its_labels(alice):
    with pytest.raises(sy.OperationError, match="out of bounds"):
        torch.nn.functional.one_hot(torch.tensor([0, 3]).send(alice), 3).get()


def test_function_transforms(alice):
    def program(put):
        x, cube = put(torch.randn(3, 2)), lambda row: row.pow(3).sum()
        return torch.func.vmap(torch.func.grad(cube))(x), torch.func.jvp(cube, (x,), (x.cos(),))

    as_local(alice, program)


def test_a_kernel_that_conjugates_lazily_for_itself(alice):
    def program(put):
        matrix, target = put(torch.randn(5, 2, dtype=torch.cfloat)), put(torch.randn(5, 1, dtype=torch.cfloat))
        return torch.linalg.lstsq(matrix, target, driver="gels").residuals

    as_local(alice, program)


def test_compiled_code_runs_eagerly_on_pointers(alice, recwarn, request):
    # torch.compile switches the validation of distributions off for the whole process.
    request.addfinalizer(lambda: torch.distributions.Distribution.set_default_validate_args(True))
    as_local(alice, lambda put: torch.compile(lambda x: x.sin() + 1, backend="eager")(put(torch.ones(3))))
    assert not [warning for warning in recwarn if "Dynamo" in str(warning.message)]
