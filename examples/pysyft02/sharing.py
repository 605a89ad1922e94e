"""Arithmetic on secret shares."""

import torch

import syftnode as sy

hook = sy.TorchHook(torch)
bob, alice, bill, dealer = (sy.VirtualWorker(hook, id=name) for name in ("bob", "alice", "bill", "dealer"))

assert torch.tensor([25]).share(bob, alice, bill).get().item() == 25

x = torch.tensor([[1, -2], [3, 4]]).share(bob, alice, crypto_provider=dealer)
y = torch.tensor([[2, 0], [3, 5]]).share(bob, alice, crypto_provider=dealer)
assert (x - y).get().tolist() == [[-1, -2], [0, -1]]
assert (x * y).get().tolist() == [[2, 0], [9, 20]]
assert x.mm(y).get().tolist() == [[-4, -10], [18, 20]]
assert (x < y).get().tolist() == [[1, 1], [0, 1]]
assert (x == y).get().tolist() == [[0, 0], [1, 0]]
assert x.max().get().item() == 4

price = torch.tensor([0.25, 1.5]).fix_precision().share(bob, alice, crypto_provider=dealer)
assert (price + price).get().float_precision().tolist() == [0.5, 3]
