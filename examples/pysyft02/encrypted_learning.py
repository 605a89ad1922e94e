"""A model that is trained, and then used, with weights and rows both secret."""

import torch

import syftnode as sy

hook = sy.TorchHook(torch)
bob, alice, dealer = (sy.VirtualWorker(hook, id=name) for name in ("bob", "alice", "dealer"))


def hide(value, **options):
    return value.fix_precision().share(bob, alice, crypto_provider=dealer, **options)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(2, 3), torch.nn.Linear(3, 1)

    def forward(self, x):
        return self.second(torch.nn.functional.relu(self.first(x)))


torch.manual_seed(1)
rows = torch.tensor([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
data, target = hide(rows, requires_grad=True), hide(rows[:, :1], requires_grad=True)
model = hide(Net(), requires_grad=True)
optimizer = torch.optim.SGD(params=model.parameters(), lr=0.1).fix_precision()

losses = []
for _ in range(8):
    optimizer.zero_grad()
    loss = ((model(data) - target) ** 2).sum()
    loss.backward()
    optimizer.step()
    losses.append(loss.get().float_precision().item())
assert losses[-1] < losses[0] / 2

answer = model(data).get().float_precision()
plain = model.get().float_precision()
assert torch.allclose(answer, plain(rows), atol=2e-2)

# The same in one word each way.
options = {"workers": [bob, alice], "crypto_provider": dealer}
secret = plain.encrypt(**options)(rows.encrypt(protocol="mpc", **options))
assert torch.allclose(secret.decrypt(), answer, atol=2e-2)

public, private = sy.keygen()
doubled = torch.tensor([1.5]).encrypt(protocol="paillier", public_key=public) * 2
assert doubled.decrypt(private_key=private).item() == 3
