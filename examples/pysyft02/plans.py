"""A function and a model that travel once, and then run in one message."""

import torch

import syftnode as sy

hook = sy.TorchHook(torch)
hook.local_worker.is_client_worker = False
phone = sy.VirtualWorker(hook, id="phone", data=[torch.tensor([-3.0, 1.0]).tag("readings")])
readings = phone.search("readings")[0]


@sy.func2plan()
def distance(x):
    return torch.abs(x + x)


assert not distance.is_built
distance.build(torch.tensor([1.0, -2.0]))
assert distance.send(phone)(readings).get().tolist() == [6, 2]


class Net(sy.Plan):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 3)

    def forward(self, x):
        return torch.nn.functional.relu(self.layer(x))


net = Net()
net.build(torch.tensor([1.0, 2.0]))
expected = net(torch.tensor([-3.0, 1.0]))
assert torch.allclose(net.send(phone)(readings).get(), expected)
