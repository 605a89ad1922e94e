"""A torch dataset spread over workers, and a loader that gives batches of pointers."""

import torch

import syftnode as sy

hook = sy.TorchHook(torch)
north, south = sy.VirtualWorker(hook, id="north"), sy.VirtualWorker(hook, id="south")

torch.manual_seed(1)
rows = torch.randn(64, 4)
labels = (rows[:, 0] > rows[:, 1]).long()
dataset = torch.utils.data.TensorDataset(rows, labels).federate((north, south))
assert list(dataset.workers) == ["north", "south"]
loader = sy.FederatedDataLoader(dataset, batch_size=16, shuffle=True, num_workers=1, pin_memory=True)

device = torch.device("cpu")
model = torch.nn.Linear(4, 2).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for _ in range(10):
    for data, target in loader:
        model.send(data.location)
        data, target = data.to(device), target.to(device)
        optimizer.zero_grad()
        torch.nn.functional.nll_loss(torch.nn.functional.log_softmax(model(data), dim=1), target).backward()
        optimizer.step()
        model.get()
assert (model(rows).argmax(1) == labels).float().mean() > 0.9

# The same, from rows that are on the workers already.
parts = [
    sy.BaseDataset(x.send(site), y.send(site)) for site, x, y in zip((north, south), rows.split(32), labels.split(32))
]
loader = sy.FederatedDataLoader(sy.FederatedDataset(parts), batch_size=32, shuffle=False, drop_last=False)
assert [data.location.id for data, _ in loader] == ["north", "south"]
