"""A plan's forward pass on a real `syftnode serve`, against the same module's in this process."""

import common
import torch

import syftnode as sy

PEER = "syftnode"
BATCH = 64


def seeded(run):
    torch.manual_seed(0)
    return run()


def compare(workload, module, x):
    """Inference under the workload's own name, and a training step's forward pass under `.train`."""

    def remote():
        output = pointer_plan(pointer)
        worker.synchronize()
        return output

    with sy.launch_node() as node, sy.connect(node.link) as worker:
        pointer_plan, pointer = sy.Plan.from_module(module, x).send(worker), x.send(worker)
        for name, training in ((workload, False), (f"{workload}.train", True)):
            module.train(training)
            pointer_plan.train(training)
            with torch.set_grad_enabled(training):
                torch.testing.assert_close(seeded(remote).get(), seeded(lambda: module(x)))
                common.report(PEER, name, [s * 1e3 for s in common.timed(remote, 10)], "ms")
                common.report("local", name, [s * 1e3 for s in common.timed(lambda: module(x), 10)], "ms")


def cnn():
    module, x, _ = common.cnn()
    compare("plan.cnn", module, x)


def transformer():
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    compare("plan.transformer", layer, torch.randn(BATCH, 32, 128))


def round_trip():
    @sy.func2plan(args_shape=[(-1,)])
    def double(x):
        return x + x

    with sy.launch_node() as node, sy.connect(node.link) as worker:
        plan, x = double.send(worker), torch.ones(16).send(worker)
        assert plan(x).get().tolist() == [2] * 16
        common.report(PEER, "plan.round_trip", [s * 1e3 for s in common.timed(lambda: plan(x).get(), 500)], "ms")


if __name__ == "__main__":
    common.main({"plan.cnn": cnn, "plan.transformer": transformer, "plan.round_trip": round_trip})
