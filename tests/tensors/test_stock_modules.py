"""Stock modules train on a node as they do locally."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune, rnn
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import syftnode as sy
from tests.tensors.twins import as_local, assert_same, gradients, no_round_trip


def randn(*shape):
    return lambda: (torch.randn(shape),)


def tokens():
    return (torch.randint(10, (3, 4)),)


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 3))


def cnn():
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout2d(0.2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(36, 3))


def encoder(**options):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2, **options)


MODULES = {
    "mlp": (mlp, randn(5, 4)),
    "cnn": (cnn, randn(5, 2, 8, 8)),
    "channels last": (
        lambda: cnn().to(memory_format=torch.channels_last),
        lambda: (torch.randn(5, 2, 8, 8).contiguous(memory_format=torch.channels_last),),
    ),
    "conv1d": (lambda: nn.Conv1d(4, 4, 3, groups=2, padding="same", padding_mode="circular"), randn(2, 4, 9)),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2, dilation=2), randn(2, 2, 4, 4, 4)),
    "transposed": (lambda: nn.ConvTranspose2d(2, 3, 3, stride=2), randn(2, 2, 4, 4)),
    "cumulative batch norm": (lambda: nn.BatchNorm1d(4, momentum=None), randn(5, 4)),
    "instance norm": (lambda: nn.InstanceNorm1d(4, affine=True, track_running_stats=True), randn(5, 4, 3)),
    "other norms": (lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm(3), nn.RMSNorm(3)), randn(5, 4, 3)),
    "activations": (lambda: nn.Sequential(nn.PReLU(), nn.RReLU(), nn.GELU(), nn.AlphaDropout()), randn(5, 4)),
    "resampling": (
        lambda: nn.Sequential(nn.Conv2d(1, 4, 1), nn.Upsample(scale_factor=1.5), nn.FractionalMaxPool2d(2, 3)),
        randn(2, 1, 4, 4),
    ),
    "embedding": (lambda: nn.Embedding(10, 4, padding_idx=0, max_norm=1.0), tokens),
    "embedding bag": (lambda: nn.EmbeddingBag(10, 4), tokens),
    "lstm": (lambda: nn.LSTM(3, 4), randn(5, 1, 3)),
    "deep lstm": (lambda: nn.LSTM(3, 4, 2, dropout=0.2, bidirectional=True, batch_first=True), randn(2, 5, 3)),
    "projected lstm": (lambda: nn.LSTM(3, 4, proj_size=2, bias=False), randn(5, 2, 3)),
    "gru": (lambda: nn.GRU(3, 4), randn(5, 1, 3)),
    "rnn": (lambda: nn.RNN(3, 4, 2, bidirectional=True), randn(5, 2, 3)),
    "lstm cell": (lambda: nn.LSTMCell(3, 4), randn(2, 3)),
    "attention": (lambda: nn.MultiheadAttention(8, 2, batch_first=True), lambda: [torch.randn(2, 5, 8)] * 3),
    "encoder": (encoder, randn(2, 5, 8)),
    "transformer": (
        lambda: nn.Transformer(8, 2, 1, 1, 16, batch_first=True),
        lambda: (torch.randn(2, 5, 8), torch.randn(2, 3, 8)),
    ),
    "weight norm": (lambda: parametrizations.weight_norm(nn.Linear(4, 3)), randn(5, 4)),
    "spectral norm": (lambda: parametrizations.spectral_norm(nn.Linear(4, 3)), randn(5, 4)),
    "pruned": (lambda: prune.l1_unstructured(nn.Linear(4, 3), "weight", 0.5), randn(5, 4)),
}


def total(outputs):
    return sum(output.sin().sum() for output in tree_leaves(outputs) if output is not None)


def placed(put, inputs):
    copies = {id(each): put(each) for each in inputs}
    return [copies[id(each)] for each in inputs]


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", MODULES)
def test_training_and_evaluation(alice, name):
    make, inputs = MODULES[name]

    def program(put):
        module = put(make())
        optimizer = torch.optim.SGD(module.parameters(), lr=0.05, momentum=0.9)
        for _ in range(2):
            optimizer.zero_grad()
            outputs = module(*placed(put, inputs()))
            total(outputs).backward()
            optimizer.step()
        seen = [outputs, gradients(module), module.state_dict(), torch.rand(1)]
        module.eval()
        for mode in modes:
            with mode():
                seen.append(module(*placed(put, inputs())))
        return seen

    # Without gradients, oneDNN runs an LSTM with another kernel than a node does, which rounds differently.
    # In inference mode, torch multiplies a subclass's batched matrices in another order.
    modes = [torch.enable_grad, torch.no_grad, torch.inference_mode]
    if "lstm" in name or name == "transformer":
        as_local(alice, program, exact=False)
        del modes[1:]
    as_local(alice, program)


@pytest.mark.parametrize("name", ["mlp", "cnn"])
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam])
def test_a_training_step_never_waits(alice, name, optimizer):
    make, inputs = MODULES[name]
    with no_round_trip(alice):
        module = make().send(alice)
        stepper = optimizer(module.parameters(), lr=0.1)
        for _ in range(2):
            stepper.zero_grad()
            F.cross_entropy(module(inputs()[0].send(alice)), torch.randint(3, (5,)).send(alice)).backward()
            nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            stepper.step()


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("lengths", [[5, 3, 2], [2, 5, 3]])
def test_packed_sequences(alice, kind, lengths):
    def program(put):
        module, x = put(kind(3, 4, bidirectional=True)), put(torch.randn(5, 3, 3)).requires_grad_()
        packed, state = module(rnn.pack_padded_sequence(x, lengths, enforce_sorted=lengths[0] == 5))
        padded, sizes = rnn.pad_packed_sequence(packed)
        total((padded, state)).backward()
        return padded, sizes, state, x.grad, gradients(module)

    as_local(alice, program)


def test_packing_by_lengths_that_are_on_the_node(alice):
    def program(put):
        x, lengths = put(torch.randn(5, 3, 3)), put(torch.tensor([2, 5, 3]))
        packed = rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        with sy.auto_send():  # It indexes the lengths, which are local by now, with their order, which is not.
            return packed.data, rnn.pad_packed_sequence(packed)

    as_local(alice, program)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("masks", ["causal", "padding", "both"])
@pytest.mark.parametrize("nested", [True, False])
def test_attention_masks(alice, training, masks, nested):
    def program(put):
        module = put(encoder(enable_nested_tensor=nested)).train(training)
        causal = put(torch.ones(5, 5, dtype=torch.bool).triu(1)) if masks != "padding" else None
        padding = put(torch.arange(5) >= torch.tensor([[5], [3]])) if masks != "causal" else None
        with torch.set_grad_enabled(training):
            output = module(put(torch.randn(2, 5, 8)), causal, padding)
        if training:
            total(output).backward()
        return output, [grad for grad in gradients(module).values() if training]

    # torch evaluates a padded batch as a nested tensor, and a node as a masked one: the sums run in another order.
    as_local(alice, program, exact=training or not nested or masks != "padding")


@pytest.mark.parametrize("name", ["mlp", "cnn", "encoder", "lstm"])
def test_autocast(alice, name):
    make, inputs = MODULES[name]

    def program(put):
        module = put(make())
        with torch.autocast("cpu", dtype=torch.bfloat16):
            outputs = module(*placed(put, inputs()))
        total(outputs).backward()
        return outputs, gradients(module)

    try:
        program(lambda value: value)
    except RuntimeError:
        pytest.skip("torch cannot run this module in bfloat16 on this processor")
    as_local(alice, program)


def test_a_gradient_scaler(alice):
    def program(put):
        module, scaler = put(mlp()), torch.amp.GradScaler("cpu")
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        for factor in (1.0, torch.inf, 1.0):
            optimizer.zero_grad()
            scaler.scale(total(module(put(torch.randn(5, 4)))) * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        return module.state_dict(), scaler.get_scale()

    as_local(alice, program)


@pytest.mark.parametrize("reentrant", [True, False])
def test_activation_checkpointing_repeats_dropout(alice, reentrant):
    def program(put):
        module, x = put(mlp()), put(torch.randn(5, 4)).requires_grad_()
        total(checkpoint(module, x, use_reentrant=reentrant)).backward()
        return x.grad, gradients(module)

    as_local(alice, program)


@pytest.mark.parametrize("name", ["mlp", "cnn", "gru", "other norms"])
def test_double_backward(alice, name):
    make, inputs = MODULES[name]

    def program(put):
        module, x = put(make()), put(inputs()[0]).requires_grad_()
        (slope,) = torch.autograd.grad(total(module(x)), x, create_graph=True)
        slope.square().sum().backward()
        return gradients(module)

    as_local(alice, program)


@pytest.mark.parametrize("name", ["cnn", "lstm"])
def test_changing_dtype(alice, name):
    make, inputs = MODULES[name]

    def program(put):
        module = put(make())
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        total(module(put(inputs()[0]))).backward()
        total(module.double()(put(inputs()[0].double()))).backward()
        optimizer.step()
        return module.state_dict(), gradients(module)

    as_local(alice, program)


@pytest.mark.parametrize("foreach", [True, False])
def test_gradient_clipping(alice, foreach):
    def program(put):
        module = put(mlp())
        total(module(put(torch.randn(5, 4)))).backward()
        norm = nn.utils.clip_grad_norm_(module.parameters(), 0.5, error_if_nonfinite=True, foreach=foreach)
        nn.utils.clip_grad_value_(module.parameters(), 0.05, foreach=foreach)
        return norm, gradients(module)

    as_local(alice, program)


def test_initialisers_run_on_the_node(alice):
    def program(put):
        weights = [put(torch.zeros(6, 4)) for _ in range(6)]
        init = nn.init
        fills = init.kaiming_uniform_, init.xavier_normal_, init.trunc_normal_, init.orthogonal_, init.eye_
        for fill, weight in zip((*fills, lambda w: init.sparse_(w, 0.5)), weights, strict=True):
            fill(weight)
        return weights

    as_local(alice, program)


def test_tied_weights_stay_tied(alice, bob):
    def make():
        module = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10))
        module[1].weight = module[0].weight
        return module

    def program(put):
        module = put(make())
        total(module(put(tokens()[0]))).backward()
        return gradients(module)

    as_local(alice, program)
    module = make().send(alice).move(bob)
    for each in (module.copy(), module.get()):
        assert each[0].weight is each[1].weight


def test_hooks_survive_sending_and_getting(alice):
    module, calls = nn.Linear(4, 3), []
    module.register_forward_hook(lambda *_: calls.append("forward"))
    module.register_full_backward_hook(lambda *_: calls.append("backward"))
    doubling = module.bias.register_hook(lambda grad: grad * 2)
    module.bias.register_post_accumulate_grad_hook(lambda _: calls.append("accumulated"))

    def bias_gradient(put):
        module.zero_grad()
        calls.clear()
        module(put(torch.ones(5, 4)).requires_grad_()).sum().backward()
        assert sorted(calls) == ["accumulated", "backward", "forward"]
        return module.bias.grad

    module.send(alice)
    assert_same(bias_gradient(lambda x: x.send(alice)), torch.full((3,), 10.0))
    module.get()
    assert_same(bias_gradient(lambda x: x), torch.full((3,), 10.0))
    doubling.remove()
    assert_same(bias_gradient(lambda x: x), torch.full((3,), 5.0))


@pytest.mark.parametrize("assign", [False, True])
def test_state_dicts_load_between_modules_on_a_node(alice, assign):
    source, target = cnn(), cnn().send(alice)
    target.load_state_dict(source.copy().send(alice).state_dict(), assign=assign)
    assert_same(target.state_dict(), source.state_dict())


def test_a_local_state_dict_loads_into_a_remote_module(alice):
    source, target = cnn(), cnn().send(alice)
    target.load_state_dict(source.state_dict())
    assert all(parameter.location is alice for parameter in target.parameters())
    assert_same(target.state_dict(), source.state_dict())


def test_a_remote_state_dict_does_not_load_into_a_local_module(alice):
    with pytest.raises(RuntimeError, match=r"get\(\) the pointer"):
        cnn().load_state_dict(cnn().send(alice).state_dict())


@pytest.mark.parametrize("name", ["cnn", "lstm"])
def test_a_deep_copy_is_independent(alice, name):
    make, inputs = MODULES[name]

    def program(put):
        module = put(make())
        twin = copy.deepcopy(module)
        assert all(isinstance(parameter, nn.Parameter) for parameter in twin.parameters())
        total(twin(put(inputs()[0]))).backward()
        torch.optim.SGD(twin.parameters(), lr=0.1).step()
        return module.state_dict(), twin.state_dict()

    as_local(alice, program)


def test_weight_averaging(alice):
    def program(put):
        module = put(mlp())
        average = torch.optim.swa_utils.AveragedModel(module)
        for _ in range(3):
            nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(module.parameters()) * 2, module.parameters())
            average.update_parameters(module)
        return average.module.state_dict()

    as_local(alice, program, exact=False)  # torch averages plain tensors with lerp, and subclasses by a division.


def test_a_module_comes_home_with_plain_parameters_gradients_and_buffers(alice):
    module = cnn()
    local, x, parameters = module.copy(), torch.randn(5, 2, 8, 8), list(module.parameters())
    module.send(alice)
    for each, inputs in ((module, x.send(alice)), (local, x)):
        torch.manual_seed(1)
        total(each(inputs)).backward()
    module.get()
    assert all(new is old and type(new) is nn.Parameter for new, old in zip(module.parameters(), parameters))  # noqa: B905
    torch.testing.assert_close((module.state_dict(), gradients(module)), (local.state_dict(), gradients(local)))
    assert alice.objects_count() == 0


def test_a_graph_from_before_a_move_refuses_to_run(alice):
    module = nn.Linear(4, 3).send(alice)
    loss = module(torch.randn(2, 4).send(alice)).sum()
    module.get()
    with pytest.raises(sy.PlacementError, match="run the forward pass again"):
        loss.backward()


def test_a_lazy_module_must_be_run_first(alice):
    with pytest.raises(sy.PlacementError, match="run it once"):
        nn.LazyLinear(3).send(alice)
