"""Keeps the latest programs, so that code which has not changed is not traced again.

A program is used again only if two things are as they were. One is the code's `Fingerprint`. The other is every call
that it makes to torch in runs without values, which covers what no fingerprint sees, such as a file or a package's own
state. The runs are in both modes and, if the code reads a size, on each side of each size at which the trace found a
new case. Where either cannot be taken, the code is traced.
"""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from syftnode.plans.parts import Input
from syftnode.plans.program import Program
from syftnode.plans.tracing import builder, capture
from syftnode.plans.tracing.fingerprint import Fingerprint
from syftnode.protocol.messages import Ref

Inputs = tuple[Input, ...]

_KEPT = 16
_CONSTANT_BYTES = 1 << 24
"""A program has its own copy of its constants, and is not kept if they take more."""
_LOCK = threading.RLock()


class _Kept(NamedTuple):
    program: Program
    others: list[Inputs]  # the sizes to run at, besides the example's
    calls: bytes  # the hash of those runs
    held: list[Callable[[], Any]]


_programs: dict[bytes, _Kept] = {}  # The latest to be used comes last.


def _runs(subject: capture.Subject, inputs: Inputs, may_fail: bool = False) -> list[capture.Calls]:
    def run() -> capture.Calls:
        try:
            return capture.calls_made(subject, inputs)
        except Exception as error:
            if not may_fail:
                raise
            return capture.Calls(str(error), True)

    runs = [run()]
    if subject.root is not None and subject.has_modes:
        with builder.other_mode(subject.root):
            runs.append(run())
    return runs


def _key(subject: capture.Subject, inputs: Inputs, fingerprint: Fingerprint) -> tuple[bytes, bool]:
    """And whether the code reads a size."""
    settings = torch.get_default_dtype(), torch.get_default_device(), torch.backends.mha.get_fastpath_enabled()
    fingerprint.add((subject.function, subject.root, subject.has_modes, inputs, settings))
    runs = _runs(subject, inputs)
    return fingerprint.add(runs), any(each.read_sizes for each in runs)


def _other_sizes(example: Inputs, tried: Sequence[Inputs]) -> list[Inputs]:
    """Each size that was traced and the one below it, so that a limit which has moved either way shows."""

    def below(given: Input, own: Input) -> Input:
        return Input(given.dtype, tuple(new - (new != old) for new, old in zip(given.shape, own.shape, strict=True)))

    found = dict.fromkeys([*tried, *(tuple(map(below, inputs, example)) for inputs in tried)])
    return [inputs for inputs in found if inputs != example and all(n > 0 for each in inputs for n in each.shape)]


def _calls_at(subject: capture.Subject, others: Sequence[Inputs], fingerprint: Fingerprint) -> bytes:
    return fingerprint.add([_runs(subject, inputs, may_fail=True) for inputs in others])


def build_once(
    function: Callable[..., Any], example: Sequence[torch.Tensor], root: nn.Module | None, has_modes: bool
) -> tuple[Program, list[torch.Tensor]]:
    """As `build`, for a function that takes just these tensors."""
    subject = capture.Subject(function, (tuple(map(Ref, range(len(example)))), {}), root, has_modes)
    inputs, key = tuple(Input(each.dtype, tuple(each.shape)) for each in example), None
    with _LOCK:
        with contextlib.suppress(Exception):
            subject.tensors = [] if root is None else builder.own_state(root)[1]
            key, reads_sizes = _key(subject, inputs, fingerprint := Fingerprint(subject.tensors))
            kept = _programs.pop(key)
            is_alive = all(each() is not None for each in kept.held)
            if is_alive and _calls_at(subject, kept.others, Fingerprint(subject.tensors)) == kept.calls:
                _programs[key] = kept
                return kept.program, subject.tensors
        tried: list[Inputs] = []
        program, state = builder.build(function, example, {}, root, None, has_modes, tried)
        # State from outside the module is known only by tracing.
        if key and len(state) == len(subject.tensors) and sum(c.nbytes for c in program.constants) <= _CONSTANT_BYTES:
            others, second = _other_sizes(inputs, tried) if reads_sizes else [], Fingerprint(subject.tensors)
            with contextlib.suppress(Exception):
                calls = _calls_at(subject, others, second)
                _programs[key] = _Kept(program, others, calls, fingerprint.held + second.held)
            if len(_programs) > _KEPT:
                del _programs[next(iter(_programs))]
        return program, state
