"""The rounds of `bench_simulation.py` in pfl-research, in one process.

pfl has no telemetry, and opens no connection unless its variables name other workers. It does not shuffle a site's
rows, and scores them only in the first round here, which is not timed.
"""

import os
import time
from functools import partial

import common
import numpy as np
import torch
from small_sites import BATCH, RATE, SITES, WORKLOADS


def rounds(name):
    for variable in ("PFL_WORKER_ADDRESSES", "PFL_WORKER_RANK", "TORCHELASTIC_RUN_ID"):
        os.environ.pop(variable, None)
    os.environ["PFL_PYTORCH_DEVICE"] = "cpu"
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset, get_user_sampler
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics, Weighted
    from pfl.model.pytorch import PyTorchModel

    class Clock(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            ends.append(time.perf_counter())
            return False, Metrics()

    (model, data, targets, parts), ends, count = WORKLOADS[name](), [], common.repeats(2) + 1
    before = [each.detach().clone() for each in model.parameters()]
    model.loss = lambda x, y: torch.nn.functional.cross_entropy(model.train()(x), y.long())
    model.metrics = lambda x, y: {"loss": Weighted(model.loss(x, y).item(), 1)}
    sites = [Dataset((data[part], targets[part])) for part in parts]
    federated = FederatedDataset(sites.__getitem__, get_user_sampler("minimize_reuse", list(range(SITES))))
    FederatedAveraging().run(
        NNAlgorithmParams(count, evaluation_frequency=count, train_cohort_size=SITES, val_cohort_size=None),
        SimulatedBackend(federated, None, [WeightByDatapoints()]),
        PyTorchModel(model, torch.optim.SGD, torch.optim.SGD(model.parameters(), lr=1)),
        NNTrainHyperParams(local_num_epochs=1, local_learning_rate=RATE, local_batch_size=BATCH),
        NNEvalHyperParams(local_batch_size=None),
        [Clock()],
        send_metrics_to_platform=False,
    )
    assert all(new.isfinite().all() and not new.equal(old) for new, old in zip(model.parameters(), before, strict=True))
    common.report("pfl", f"sites.{name}", np.diff(ends).tolist(), "s")


if __name__ == "__main__":
    common.main({f"sites.{name}": partial(rounds, name) for name in WORKLOADS})
