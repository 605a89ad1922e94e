"""The models that W6 and W8 run on shares. They are plain data, since SPU's environment has no torch."""

from typing import NamedTuple


class Mlp(NamedTuple):
    """Linear layers, with ReLU between them."""

    rows: int
    widths: tuple[int, ...]

    def build(self):
        """The model and its batch, in torch."""
        import torch

        torch.manual_seed(0)
        nn, pairs = torch.nn, zip(self.widths, self.widths[1:], strict=False)
        layers = [layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())]
        return nn.Sequential(*layers[:-1]), torch.randn(self.rows, self.widths[0])


class Cnn(NamedTuple):
    """Convolutions, each with 2x2 max pooling and ReLU; a linear layer; and softmax. Nothing has a bias."""

    images: int
    side: int
    channels: tuple[int, ...]
    kernel: int
    classes: int

    @property
    def batch(self):
        return self.images, self.channels[0], self.side, self.side

    @property
    def weights(self):
        side, shapes = self.side, []
        for before, after in zip(self.channels, self.channels[1:], strict=False):
            shapes.append((after, before, self.kernel, self.kernel))
            side = (side - self.kernel + 1) // 2
        return [*shapes, (self.classes, self.channels[-1] * side**2)]

    def build(self):
        import torch

        torch.manual_seed(0)
        nn, layers, (*kernels, (classes, features)) = torch.nn, [], self.weights
        for after, before, *size in kernels:
            layers += nn.Conv2d(before, after, size, bias=False), nn.MaxPool2d(2), nn.ReLU()
        head = nn.Flatten(), nn.Linear(features, classes, bias=False), nn.Softmax(1)
        return nn.Sequential(*layers, *head), torch.rand(self.batch)


W6 = {
    "W6": Mlp(64, (784, 128, 10)),
    "W6.small": Mlp(1, (30, 16, 2)),
    "W6.deep": Mlp(256, (100, 128, 128, 64, 10)),
}
W8 = {
    "W8": Cnn(32, 28, (1, 6, 16), 5, 10),
    "W8.one": Cnn(1, 28, (1, 6, 16), 5, 10),
    "W8.colour": Cnn(8, 32, (3, 8, 16, 32), 3, 100),
}
