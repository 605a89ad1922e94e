"""How the sites' updates become the next model. `base.Strategy` shows how to write one."""

from syftnode.federated.strategies.adaptive import FedAdagrad, FedAdam, FedYogi
from syftnode.federated.strategies.averaging import FedAvg, FedAvgM, FedNova, FedProx, Scaffold
from syftnode.federated.strategies.base import Strategy
from syftnode.federated.strategies.buffered import FedBuff
from syftnode.federated.strategies.robust import Krum, Median, TrimmedMean

__all__ = [
    "FedAdagrad",
    "FedAdam",
    "FedAvg",
    "FedAvgM",
    "FedBuff",
    "FedNova",
    "FedProx",
    "FedYogi",
    "Krum",
    "Median",
    "Scaffold",
    "Strategy",
    "TrimmedMean",
]
