"""A share holder's part in PySyft's multiplication of shares, with Beaver triples that the client makes."""

import threading
from collections import deque
from typing import Any

import torch

from syftnode.protocol.errors import OperatorNotAllowedError, SharingError

Tensor = torch.Tensor

PREFIX = "syft.frameworks.torch.mpc.spdz."
_PRODUCTS = {"mul": torch.mul, "matmul": torch.matmul}


class NoTriple(Exception):
    def __init__(self, wanted: dict[str, Any]) -> None:
        self.wanted = wanted


class Triples:
    def __init__(self) -> None:
        self._unused: dict[Any, deque[tuple[Tensor, ...]]] = {}
        self._lock = threading.Lock()

    def feed(self, primitives: dict[str, Any]) -> None:
        """Each batch has a leading axis that counts its triples."""
        for op, batches in primitives.items():
            if op not in _PRODUCTS:
                raise OperatorNotAllowedError("a node takes no keys for comparing shares; get() the values to compare")
            for (shapes, *kind), (a, b, c) in batches:
                if not all(isinstance(each, Tensor) for each in (a, b, c)):
                    raise SharingError("a triple is three plain tensors")
                with self._lock:
                    unused = self._unused.setdefault((op, *map(tuple, shapes), *kind), deque())
                    unused.extend(zip(a.unbind(), b.unbind(), c.unbind(), strict=True))

    def _next(self, x: Tensor, y: Tensor, about: tuple[Any, ...], use_up: bool) -> tuple[Tensor, ...]:
        op, dtype, torch_dtype, field = about
        key = op, tuple(x.shape), tuple(y.shape), dtype, torch_dtype, field
        with self._lock:
            if not (unused := self._unused.get(key)):
                kind = {"dtype": dtype, "torch_dtype": torch_dtype, "field": field}
                raise NoTriple({"n_instances": 1, "op": op, "shapes": (x.shape, y.shape), **kind})
            if use_up and len(unused) == 1:
                del self._unused[key]
            return unused.popleft() if use_up else unused[0]

    def mask(self, x: Tensor, y: Tensor, *about: Any) -> tuple[Tensor, Tensor]:
        a, b, _ = self._next(x, y, about, use_up=False)
        return x - a, y - b

    def compute(self, party: Tensor, d: Tensor, e: Tensor, *about: Any) -> Tensor:
        a, b, c = self._next(d, e, about, use_up=True)
        product = _PRODUCTS[about[0]]
        share = product(d, b) + product(a, e) + c
        return share if party else share + product(d, e)
