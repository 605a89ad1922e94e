"""Two workers' weights are averaged as shares, so that nobody sees either's."""

import torch

import syftnode as sy

hook = sy.TorchHook(torch)
north, south, dealer = (sy.VirtualWorker(hook, id=name) for name in ("north", "south", "dealer"))

torch.manual_seed(1)
models = [torch.nn.Linear(3, 1), torch.nn.Linear(3, 1)]
expected = [(a.data + b.data) / 2 for a, b in zip(*(model.parameters() for model in models))]
for model, site in zip(models, (north, south)):
    model.send(site)

averages = []
for pair in zip(*(model.parameters() for model in models)):
    # Each site shares its own weights. This get() fetches the shared tensor, which is still secret.
    first, second = (each.copy().fix_precision().share(north, south, crypto_provider=dealer).get() for each in pair)
    averages.append((first + second).get().float_precision() / 2)

for model in models:
    model.get()
    with torch.no_grad():
        for parameter, average in zip(model.parameters(), averages):
            parameter.set_(average.detach())
assert all(torch.allclose(a, b, atol=2e-3) for a, b in zip(models[0].parameters(), expected))
