"""Two published networks for Fashion-MNIST."""

from torch import nn


def niid_cnn():
    """NIID-Bench's."""
    return nn.Sequential(
        *(layer for a, b in ((1, 6), (6, 16)) for layer in (nn.Conv2d(a, b, 5), nn.ReLU(), nn.MaxPool2d(2))),
        *(nn.Flatten(), nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


def tanh_cnn():
    """Tramer and Boneh's, for DP-SGD."""
    return nn.Sequential(
        *(
            nn.Conv2d(1, 16, 8, 2, 2),
            nn.Tanh(),
            nn.MaxPool2d(2, 1),
            nn.Conv2d(16, 32, 4, 2),
            nn.Tanh(),
            nn.MaxPool2d(2, 1),
        ),
        *(nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)),
    )
