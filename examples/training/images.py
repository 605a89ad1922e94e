"""A U-Net on two hospitals' private folders of images and masks. Each keeps its own batch normalisation (FedBN).

    pip install "syftnode[examples]"
    python examples/training/images.py

The scans are made up: a bright lesion in noise, from scanners that differ in brightness and contrast.
"""

import hospitals
import numpy as np
import torch
from PIL import Image
from torch import nn

import syftnode as sy

SIZE = 32


def scans(number, count=64):
    draw, (down, across) = np.random.default_rng(number), np.mgrid[:SIZE, :SIZE]
    row, column, radius = (draw.uniform(*limits, (count, 1, 1)) for limits in ((8, 24), (8, 24), (3, 7)))
    masks = (down - row) ** 2 + (across - column) ** 2 < radius**2
    images = (40, 150)[number] + (80, 35)[number] * (masks + draw.normal(0, 0.4, masks.shape))
    return images.clip(0, 255).astype(np.uint8), masks.astype(np.uint8)


def export(folder, number):
    for name, arrays in zip(("scans", "outlines"), scans(number), strict=True):
        (folder / name).mkdir()
        for at, array in enumerate(arrays):
            Image.fromarray(array).save(folder / name / f"{at:03}.png")
    return "lesions", folder / "scans", "--masks", folder / "outlines"


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.bottom, self.up = block(1, 8), block(8, 16), block(16, 8)
        self.widen, self.head = nn.ConvTranspose2d(16, 8, 2, stride=2), nn.Conv2d(8, 2, 1)

    def forward(self, images):
        fine = self.down(images)
        coarse = self.bottom(nn.functional.max_pool2d(fine, 2))
        return self.head(self.up(torch.cat([fine, self.widen(coarse)], 1)))


def flipped(images, masks):
    """It is drawn anew for each row."""
    flips = torch.rand(()) < 0.5
    return torch.where(flips, images.flip(-1), images), torch.where(flips, masks.flip(-1), masks)


CONFIG = sy.TrainConfig(
    inputs="image",
    target="mask",
    transform=lambda images: images / 255,
    augment=flipped,
    local=[nn.BatchNorm2d],
    optimizer="adam",
    optimizer_args={"lr": 0.01},
    batch_size=8,
    epochs=2,
)


def main(nodes):
    train, validate = sy.Table(nodes, "lesions").split(0.3)
    torch.manual_seed(0)
    run = sy.fit(UNet(), train, CONFIG, rounds=6, validate=validate, metrics=["dice"], keep="best")
    print(f"Dice: {run.validation.metrics['dice']:.3f} in round {run.best_round}")
    print(run.validation)


if __name__ == "__main__":
    with hospitals.running(export) as (nodes, approvals):
        main(nodes)
        print("Approvals from each owner:", dict(approvals))
