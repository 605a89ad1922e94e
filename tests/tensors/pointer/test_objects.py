"""Pointers to things that are not tensors, and pointers as values."""

import numpy as np
import pytest
import torch

import syftnode as sy


@pytest.mark.parametrize("value", [None, 0, "text", 2**80, {"a": [1, (2.0, b"x")]}, {1, 2}, range(3), torch.int8])
def test_any_value_can_be_held_and_moved(alice, bob, value):
    pointer = alice.send(value)
    moved = pointer.move(bob)
    assert (type(pointer), moved.location, pointer.get(), moved.get()) == (sy.ObjectPointer, bob, value, value)
    del pointer
    assert (alice.objects_count(), bob.objects_count()) == (0, 1)


def test_a_wrapper_carries_tags_and_a_description(alice, bob):
    pointer = sy.ObjectWrapper({"sizes": np.arange(3)}, tags=["#config"], description="sizes").send(alice)
    moved = pointer.move(bob)
    for (found,) in (alice.search("#config"), bob.search("#config")):
        assert (type(found), found.description) == (sy.ObjectPointer, "sizes")
        assert found.get().obj["sizes"].tolist() == [0, 1, 2]
    assert repr(moved) == f"ObjectPointer(on 'bob', id={moved.id_at_location}, tags=['#config'], description='sizes')"


def test_tags_given_on_the_node_move_too(alice, bob):
    moved = alice.send([1]).tag("#list").describe("one").move(bob)
    assert (moved.tags, moved.description) == ({"#list"}, "one")
    assert [found.get() for found in bob.search("#list")] == [[1]]


def test_what_cannot_be_serialized_is_refused(alice):
    with pytest.raises(sy.SerializationError, match="function"):
        alice.send([lambda: 1])
    assert alice.objects_count() == 0


def test_a_stored_pointer_keeps_its_tensor_alive(alice, bob):
    holder = bob.send({"p": torch.arange(2).send(alice)})
    assert holder.get()["p"].tolist() == [0, 1]
    del holder
    assert alice.objects_count() == 0


def test_an_address_that_nobody_here_holds_grants_nothing(alice):
    data = sy.serde.serialize(torch.ones(1).send(alice))
    assert not isinstance(sy.serde.deserialize(data), torch.Tensor)
