"""The stock models that plans are held to, each with the shape of a batch of its inputs."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        self.relu = nn.ReLU(inplace=True)
        self.downsample = None
        if stride != 1:
            self.downsample = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x if self.downsample is None else self.downsample(x)
        return self.relu(out)


def resnet18():
    layers = [nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for before, after in ((64, 64), (64, 128), (128, 256), (256, 512)):
        layers += [Block(before, after, after // before), Block(after, after, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


def mlp():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 3))


def cnn():
    features = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout2d(0.2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(36, 3))


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.core = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        return self.core(x, x.flip(1), tgt_mask=mask, tgt_is_causal=True)


MODELS = {
    "mlp": (mlp, lambda batch: (batch, 6)),
    "cnn": (cnn, lambda batch: (batch, 1, 8, 8)),
    "lstm": (lambda: nn.LSTM(3, 4, num_layers=2, dropout=0.2), lambda batch: (5, batch, 3)),
    "transformer": (Translator, lambda batch: (batch, 5, 8)),
    "resnet18": (resnet18, lambda batch: (batch, 3, 40, 40)),
}


def tensors_of(value):
    return [value] if isinstance(value, torch.Tensor) else [leaf for item in value for leaf in tensors_of(item)]


def loss_of(output):
    return sum(tensor.sin().sum() for tensor in tensors_of(output))
