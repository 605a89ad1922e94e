"""Composite operators that `op_db` lacks, or that need care on a pointer."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils import rnn

import syftnode as sy
from tests.tensors.twins import as_local


@pytest.mark.parametrize("options", [{}, {"batch_first": True, "padding_value": -1.0, "padding_side": "left"}])
def test_padding_sequences(alice, options):
    def program(put):
        sequences = [put(torch.randn(length, 2)).requires_grad_() for length in (2, 0, 3)]
        padded = rnn.pad_sequence(sequences, **options)
        padded.sin().sum().backward()
        return padded, [each.grad for each in sequences]

    as_local(alice, program)


def test_packing_a_list_of_sequences(alice):
    def program(put):
        packed = rnn.pack_sequence([put(torch.randn(length, 2)) for length in (2, 4, 3)], enforce_sorted=False)
        return rnn.pad_packed_sequence(packed, batch_first=True, padding_value=9, total_length=6)

    as_local(alice, program)


@pytest.mark.parametrize("options", [{}, {"N": 0}, {"N": 1}, {"N": 4, "increasing": True}])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
def test_vander(alice, options, dtype):
    as_local(alice, lambda put: torch.vander(put(torch.tensor([2, 3, 50], dtype=dtype)), **options))


@pytest.mark.parametrize("lengths", [list, torch.tensor])
def test_ctc_loss_with_local_lengths(alice, lengths):
    def program(put):
        scores = put(torch.randn(5, 2, 3)).requires_grad_()
        targets = put(torch.tensor([[1, 2], [2, 0]]))
        with torch.autocast("cpu"):
            loss = F.ctc_loss(scores.log_softmax(2).bfloat16(), targets, lengths([5, 4]), lengths([2, 1]))
        loss.backward()
        return loss, scores.grad

    as_local(alice, program)


def test_an_out_must_be_a_pointer_that_can_hold_the_result(alice):
    p = torch.eye(2).send(alice)
    with pytest.raises(sy.PlacementError, match="into a local tensor"):
        torch.linalg.inv(p, out=torch.empty(2, 2))
    with pytest.raises(sy.OperationError, match=r"can hold torch\.float32"):
        torch.linalg.inv(p, out=p.long())


def test_other_subclasses_get_torchs_own_definition():
    with torch._subclasses.FakeTensorMode():
        assert rnn.pad_sequence([torch.ones(2), torch.ones(3)]).shape == (3, 2)


def test_a_hook_inside_a_padded_encoder_is_refused_with_a_way_out(alice):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    module = torch.nn.TransformerEncoder(layer, 1).eval().send(alice)
    module.layers[0].register_forward_hook(lambda *_: None)
    batch, padding = torch.randn(1, 3, 8).send(alice), torch.tensor([[False, False, True]]).send(alice)
    with torch.no_grad(), pytest.raises(sy.OperatorNotAllowedError, match="enable_nested_tensor=False"):
        module(batch, src_key_padding_mask=padding)
