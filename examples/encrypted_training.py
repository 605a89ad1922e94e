"""Train a network on biopsies, while no node sees a measurement, a diagnosis, a weight or a gradient.

    python examples/encrypted_training.py [ALICE_LINK BOB_LINK CAROL_LINK]

The loop is torch's usual one, and runs again on plain tensors for comparison. Two nodes hold shares, and a third deals
the random numbers that their protocols use up. Without links, three nodes are started here.
"""

import argparse

import torch
from encrypted_inference import parse_with_links, three_nodes
from fashion_mnist import positive
from split_learning import breast_cancer
from torch import nn


def train(model, data, targets, epochs):
    """Gives the mean loss of each epoch, in the form that the data has."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(epochs):
        losses = []
        for rows, labels in zip(data.split(128), targets.split(128), strict=True):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(rows), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        yield torch.stack(losses).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=positive, default=5)
    options = parse_with_links(parser)

    torch.manual_seed(0)
    (data, targets), (test_data, test_targets) = breast_cancer()
    model = nn.Sequential(nn.Linear(30, 16), nn.ReLU(), nn.Linear(16, 2))

    with three_nodes(options.links) as (alice, bob, carol):

        def hide(value):
            return value.fix_precision().share(alice, bob, crypto_provider=carol)

        local = model.copy()
        secret_run = train(hide(model), hide(data), hide(targets), options.epochs)
        print("epoch  shared loss  plain loss")
        for epoch, (secret, plain) in enumerate(
            zip(secret_run, train(local, data, targets, options.epochs), strict=True)
        ):
            print(f"{epoch + 1:5}  {secret.get().item():11.4f}  {plain:10.4f}")
        model.get().float_precision()

    accuracy = (model(test_data).argmax(1) == test_targets).float().mean()
    gap = max((ours - theirs).abs().max() for ours, theirs in zip(model.parameters(), local.parameters(), strict=True))
    print(f"Held-out accuracy: {accuracy:.3f}")
    print(f"Largest difference from the same loop run locally: {gap:.1e}")


if __name__ == "__main__":
    main()
