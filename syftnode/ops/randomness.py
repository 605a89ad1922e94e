"""Runs an operator from a given generator state, so that a node draws what its client would have drawn."""

import hashlib
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch

from syftnode.ops.allowlist import Operator
from syftnode.ops.layout import Layout
from syftnode.serde.memory import is_dense

_MANY = 1000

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


def draw_in_vain(op: Operator, layout: Layout, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Advance the generator as the operator does, on a tensor that is laid out this way and its other arguments."""
    is_dropout = op.name == "bernoulli_.float" and layout.dtype is torch.float32 and len(args) == 1 and 0 < args[0] < 1
    if is_dropout and layout.numel >= _MANY and is_dense(layout.shape, layout.strides) and _masks_draw_integers():
        torch.empty(layout.numel, dtype=torch.int64, device="cpu").random_(**kwargs)
    else:
        op.call(layout.empty("cpu"), *args, **kwargs)


@cache
def _masks_draw_integers() -> bool:
    """Whether a mask takes one 64-bit number for each element. Integers are quicker to draw. Some builds of torch only
    take a seed, for a generator of MKL's."""
    masks, integers = torch.Generator(), torch.Generator()
    torch.empty(_MANY, dtype=torch.float32, device="cpu").bernoulli_(0.9, generator=masks)
    torch.empty(_MANY, dtype=torch.int64, device="cpu").random_(generator=integers)
    return state_of(masks) == state_of(integers)


def state_of(generator: torch.Generator) -> bytes:
    return generator.get_state().numpy().tobytes()


def as_state(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)
