"""One model that visits each worker's rows in turn."""

import torch

import syftnode as sy

hook = sy.TorchHook(torch)
clinics = [sy.VirtualWorker(hook, id=name) for name in ("north", "south")]

torch.manual_seed(1)
rows = torch.randn(16, 3)
outcomes = rows @ torch.tensor([[2.0], [-1.0], [0.5]]) + 1
parts = [(x.send(clinic), y.send(clinic)) for clinic, x, y in zip(clinics, rows.split(8), outcomes.split(8))]

model = torch.nn.Linear(3, 1)
optimizer = torch.optim.SGD(params=model.parameters(), lr=0.2)
for _ in range(40):
    for data, target in parts:
        model.send(data.location)
        optimizer.zero_grad()
        loss = ((model(data) - target) ** 2).mean()
        loss.backward()
        optimizer.step()
        model.get()

assert loss.get().item() < 1e-4
assert (model(rows) - outcomes).abs().max() < 1e-2
