"""The mapping for a node that does not compute on a CPU: its numbers on the CPU, and its placement on a fake GPU."""

import contextlib
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import syftnode as sy
from syftnode.ops import allowlist
from syftnode.ops.portable import PORTABLE
from syftnode.process.devices import Device
from tests.ops.oracle import check_entry
from tests.tensors.twins import as_local, gradients

CPU_ONLY = set(PORTABLE) - {"log_sigmoid_forward"}


class Watch(TorchDispatchMode):
    def __init__(self, refuse=()):
        super().__init__()
        self.calls, self.refuse = {}, refuse

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.name().removeprefix("aten::")
        assert name not in self.refuse
        self.calls[name] = args
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def as_if_elsewhere(has_kernels=True):
    """Workers in this process take the path of another device, on the CPU. Yields the operators that they get."""
    call, names = Device.call, set()

    def mapped(device, op, args, kwargs):
        device.is_cpu = False
        names.add(op.name)
        with Watch(refuse=CPU_ONLY):
            return call(device, op, args, kwargs)

    with mock.patch.object(Device, "call", mapped), mock.patch.object(Device, "has_kernel", return_value=has_kernels):
        yield names


@pytest.mark.parametrize(
    "options", [{}, {"bias": False}, {"num_layers": 2, "bidirectional": True, "batch_first": True}]
)
@pytest.mark.parametrize("used", [slice(None), slice(0, 1), slice(2, 3)])
def test_an_lstm_trains_without_onednn(options, used):
    def program(put):
        module, x = put(nn.LSTM(3, 4, **options)), put(torch.randn(5, 2, 3)).requires_grad_()
        outputs = tree_leaves(module(x))
        sum(output.sin().sum() for output in outputs[used]).backward()
        return outputs, x.grad, gradients(module)

    with as_if_elsewhere() as names, sy.VirtualWorker() as node:
        as_local(node, program, exact=False)
    assert "mkldnn_rnn_layer_backward" in names or not torch.backends.mkldnn.is_available()


@pytest.mark.parametrize("case", ["plain", "causal", "masked", "scaled", "grouped"])
def test_attention_runs_without_the_cpus_kernel(case):
    def program(put):
        heads = 2 if case == "grouped" else 4
        inputs = [put(torch.randn(2, *shape, 8)).requires_grad_() for shape in ((4, 3), (heads, 5), (heads, 5))]
        options = {
            "causal": {"is_causal": True},
            "masked": {"attn_mask": put(torch.arange(5) < torch.tensor([[0], [2], [5]]))},
            "scaled": {"scale": 0.7},
            "grouped": {"enable_gqa": True},
        }
        output = F.scaled_dot_product_attention(*inputs, **options.get(case, {}))
        output.sin().sum().backward()
        kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        return output, [each.grad for each in inputs], kernel(*inputs, 0.0, case == "causal")

    with as_if_elsewhere() as names, sy.VirtualWorker() as node:
        as_local(node, program, exact=False)
    assert "_scaled_dot_product_flash_attention_for_cpu_backward" in names


@pytest.mark.parametrize("has_kernels", [True, False])
@pytest.mark.parametrize(
    "name",
    ["add", "histogram", "sort", "index_put", "narrow_copy", "nn.functional.logsigmoid", "nn.functional.batch_norm"],
)
def test_an_operator_is_right_with_or_without_a_kernel(name, has_kernels):
    with as_if_elsewhere(has_kernels):
        report = check_entry(name, 3, 0, dtypes=[torch.float32])
    assert (report.wrong, report.refused) == ([], [])
    assert report.checks


def test_a_dtype_that_a_kernel_lacks_is_computed_on_the_cpu():
    device, x = Device(), torch.arange(4).view(2, 2)
    device.is_cpu = False
    with mock.patch.object(Device, "_natively", side_effect=NotImplementedError("not implemented for 'Long'")):
        assert device.call(allowlist.find("mm"), [x, x], {}).equal(x @ x)
        with pytest.raises(NotImplementedError):
            device.call(allowlist.find("t"), [x], {})


def test_torch_is_asked_which_kernels_a_device_has():
    histogram, linear = allowlist.find("histogram.bin_ct"), allowlist.find("linear")
    assert Device("cpu").has_kernel(histogram)
    assert (Device("cuda").has_kernel(histogram), Device("cuda").has_kernel(linear)) == (False, True)


@pytest.fixture
def gpu():
    """A CUDA device whose tensors have no values. Like a real one, it refuses to mix them with the CPU's."""
    with FakeTensorMode(), mock.patch.object(Device, "has_kernel", lambda _, op: op.packet != "cumsum_"):
        yield Device("cuda:0")


def devices(value):
    return {leaf.device.type for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("arange", lambda x: ([3], {})),
        ("zeros", lambda x: ([[3]], {"device": torch.device("cpu")})),
        ("ones_like", lambda x: ([x], {"device": torch.device("cpu")})),
        ("_to_copy", lambda x: ([x], {"device": torch.device("cpu"), "dtype": torch.float64})),
        ("add.Tensor", lambda x: ([x, torch.ones(4)], {})),
        ("cat", lambda x: ([[x, torch.ones(x.shape)]], {})),
        ("_scaled_dot_product_flash_attention_for_cpu", lambda x: ([x, x, x, 0.0, True], {})),
    ],
)
def test_results_are_on_the_device(gpu, name, arguments):
    x = gpu.place(torch.ones(1, 2, 3, 4))
    assert devices(gpu.call(allowlist.find(name), *arguments(x))) == {"cuda"}


def test_an_operator_without_a_kernel_visits_the_cpu_and_updates_the_original(gpu):
    x = gpu.place(torch.ones(3))
    with Watch() as watch:
        assert gpu.call(allowlist.find("cumsum_"), [x, 0], {}) is x
    assert devices(watch.calls["cumsum_"]) == {"cpu"}
    assert watch.calls["copy_"][0] is x


def test_lengths_stay_on_the_cpu(gpu):
    op, (x, lengths) = allowlist.find("_pack_padded_sequence"), gpu.place((torch.ones(3, 2), torch.ones(2)))
    with mock.patch.object(op, "call", return_value=(x, torch.ones(3))) as kernel:
        assert devices(gpu.call(op, [x, lengths, False], {})) == {"cuda"}
    assert [devices(argument) for argument in kernel.call_args.args] == [{"cuda"}, {"cpu"}, set()]


def test_a_device_that_is_unknown_or_absent_is_refused():
    with pytest.raises(sy.StateError, match="knows no device"):
        Device("gpu")
    with pytest.raises(sy.StateError, match="cannot compute"):
        Device("cuda:99").check()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("make", [lambda: nn.LSTM(4, 4), lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0)])
def test_modules_train_on_a_real_gpu(make):
    def program(put):
        module = put(make())
        output = tree_leaves(module(put(torch.randn(5, 2, 4))))[0]
        output.sin().sum().backward()
        return output, gradients(module)

    with sy.launch_node("--device", "cuda") as server, sy.connect(server.link) as node:
        as_local(node, program, exact=False)
