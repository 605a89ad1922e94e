"""Two workers train copies of a model, and a third that both trust averages them."""

import torch

import syftnode as sy

hook = sy.TorchHook(torch)
north, south, trusted = (sy.VirtualWorker(hook, id=name) for name in ("north", "south", "trusted"))
north.add_workers([south, trusted])
south.add_workers([north, trusted])
trusted.add_workers([north, south])

torch.manual_seed(1)
rows = torch.randn(16, 2)
outcomes = rows.sum(1, keepdim=True) - 2
parts = [(x.send(site), y.send(site)) for site, x, y in zip((north, south), rows.split(8), outcomes.split(8))]

model = torch.nn.Linear(2, 1)
for _ in range(8):
    copies = []
    for data, target in parts:
        local = model.copy().send(data.location)
        optimizer = torch.optim.SGD(params=local.parameters(), lr=0.2)
        for _ in range(4):
            optimizer.zero_grad()
            ((local(data) - target) ** 2).mean().backward()
            optimizer.step()
        local.move(trusted)
        copies.append(local)
    first, second = copies
    with torch.no_grad():
        model.weight.set_(((first.weight.data + second.weight.data) / 2).get())
        model.bias.set_(((first.bias.data + second.bias.data) / 2).get())

assert (model(rows) - outcomes).abs().max() < 0.05
