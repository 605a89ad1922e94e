"""Published results: `python reproduce.py [NAME ...]`. `niid` and `dp` take tens of minutes each."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import reproduce_boost
import reproduce_studies
import torch
from networks import niid_cnn, tanh_cnn

import syftnode as sy

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from fashion_mnist import DEBIAN_FOLDER, load

SEED = 0


def scaled(images):
    return images.unsqueeze(1).float() / 255


@torch.no_grad()
def accuracy(model, images, labels):
    right = sum(
        (model(scaled(x)).argmax(1) == y).sum() for x, y in zip(images.split(500), labels.split(500), strict=True)
    )
    return right.item() / len(labels)


def niid(train, test):
    """NIID-Bench: ten sites whose classes are dealt by Dirichlet(0.5), under FedAvg."""
    model = niid_cnn()
    config = sy.TrainConfig(
        optimizer_args={"lr": 0.01, "momentum": 0.9, "weight_decay": 1e-5}, batch_size=64, epochs=10
    )
    run = sy.simulate(
        model, scaled(train[0]), train[1], config, rounds=50, sites=10, split="dirichlet", alpha=0.5, seed=SEED,
        callbacks=[lambda _, model: {"accuracy": accuracy(model, *test)}],
    )  # fmt: skip
    best = max(run.rounds, key=lambda each: each.metrics["accuracy"])
    return {"accuracy": best.metrics["accuracy"], "round": best.number, "published": 0.8809}


def dp(train, test):
    """Tramer and Boneh's tanh CNN, on a real node that holds the images as private data with a budget."""
    model = tanh_cnn()
    config = sy.TrainConfig(optimizer_args={"lr": 4, "momentum": 0.9}, batch_size=2048, epochs=40, transform=scaled)
    with tempfile.TemporaryDirectory() as folder:
        file, state = Path(folder, "images.npz"), Path(folder, "state")
        np.savez(file, data=train[0], targets=train[1])
        add = [sys.executable, "-m", "syftnode", "data", "add", "images", file, "--epsilon", "3", "--state", state]
        subprocess.run(add, check=True, stdout=sys.stderr)
        with sy.launch_node("--state", state, "--job-seconds", "36000") as node, sy.connect(node.link) as site:
            run = sy.fit(model, [site], "images", config, rounds=1, dp=sy.DP(3, 1e-5, clip=0.1, noise_multiplier=2.15))
    return {"accuracy": accuracy(model, *test), "epsilon": run.epsilon[site.id], "published": 0.860}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="niid|dp|heart|heart-fit|gbsg2|boost")
    parser.add_argument("--data", type=Path, default=DEBIAN_FOLDER, help="the folder with the four IDX files")
    parser.add_argument("--heart", type=Path, help="the folder with the UCI files, such as processed.cleveland.data")
    options = parser.parse_args()
    experiments = {
        "gbsg2": reproduce_studies.gbsg2,
        "heart": lambda: reproduce_studies.heart(options.heart) if options.heart else {"skipped": "give --heart DIR"},
        "heart-fit": lambda: (
            reproduce_studies.heart_federated(options.heart) if options.heart else {"skipped": "give --heart DIR"}
        ),
        "boost": lambda: reproduce_boost.heart(options.heart) if options.heart else {"skipped": "give --heart DIR"},
        "niid": lambda: niid(load(options.data, "train"), load(options.data, "t10k")),
        "dp": lambda: dp(load(options.data, "train"), load(options.data, "t10k")),
    }
    if unknown := [name for name in options.names if name not in experiments]:
        parser.error(f"there is no experiment {unknown[0]!r}; choose from {', '.join(experiments)}")
    for name in options.names or experiments:
        torch.manual_seed(SEED)
        start = time.monotonic()
        result = experiments[name]()
        print(
            json.dumps({"experiment": name, **result, "minutes": round((time.monotonic() - start) / 60, 1)}), flush=True
        )
