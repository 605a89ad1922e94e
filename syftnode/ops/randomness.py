"""Runs an operator from a given generator state, so that a node draws what its client would have drawn."""

import hashlib
import threading
from collections.abc import Callable
from typing import Any

import torch

# Every thread in a process draws from one generator.
_LOCK = threading.RLock()


def drawing(rng: bytes | int | None, device: torch.device, run: Callable[[], Any]) -> tuple[Any, bytes | None]:
    """Call `run` with the generator set from a state or a seed. Returns its result, and the state after it."""
    generator = torch.default_generator
    with _LOCK:
        if rng is None:
            return run(), None
        own = generator.get_state()
        try:
            if isinstance(rng, int):
                generator.manual_seed(rng)
            else:
                generator.set_state(as_state(rng))
            if device.type == "cuda":
                # A GPU has another kind of generator: its draws repeat with the seed, but are not the CPU's.
                seed = hashlib.blake2b(state_of(generator), digest_size=8).digest()
                torch.cuda.default_generators[device.index or 0].manual_seed(int.from_bytes(seed))
                torch.rand(1, device="cpu")
            return run(), state_of(generator)
        finally:
            generator.set_state(own)


def state_of(generator: torch.Generator) -> bytes:
    return generator.get_state().numpy().tobytes()


def as_state(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
