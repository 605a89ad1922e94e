"""Keeps the latest programs, so that code which has not changed is not traced again.

A program is used again only if two things are as they were. One is the code's `Fingerprint`, which covers the paths
that it takes at other sizes too. The other is every call that it makes to torch in a run without values, in both
modes, which covers what no fingerprint sees, such as a file or a package's own state. Where either cannot be taken,
the code is traced.
"""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from syftnode.plans.parts import Input
from syftnode.plans.program import Program
from syftnode.plans.tracing import builder, capture
from syftnode.plans.tracing.fingerprint import Fingerprint
from syftnode.protocol.messages import Ref

_KEPT = 16
_LOCK = threading.RLock()
_programs: dict[bytes, tuple[Program, list[Any]]] = {}  # The latest to be used comes last.


def _key(subject: capture.Subject, example: Sequence[torch.Tensor], fingerprint: Fingerprint) -> bytes:
    inputs, root = [Input(each.dtype, tuple(each.shape)) for each in example], subject.root
    settings = torch.get_default_dtype(), torch.get_default_device(), torch.backends.mha.get_fastpath_enabled()
    fingerprint.add((subject.function, root, subject.has_modes, inputs, settings))
    calls = [capture.calls_made(subject, inputs)]
    if root is not None and subject.has_modes:
        with builder.other_mode(root):
            calls.append(capture.calls_made(subject, inputs))
    return fingerprint.add(calls)


def build_once(
    function: Callable[..., Any], example: Sequence[torch.Tensor], root: nn.Module | None, has_modes: bool
) -> tuple[Program, list[torch.Tensor]]:
    """As `build`, for a function that takes just these tensors."""
    subject = capture.Subject(function, (tuple(map(Ref, range(len(example)))), {}), root, has_modes)
    with _LOCK:
        key = None
        with contextlib.suppress(Exception):
            subject.tensors = [] if root is None else builder.own_state(root)[1]
            key = _key(subject, example, fingerprint := Fingerprint(subject.tensors))
        if key in _programs:
            _programs[key] = _programs.pop(key)
            return _programs[key][0], subject.tensors
        program, state = builder.build(function, example, {}, root, None, has_modes)
        if key and len(state) == len(subject.tensors):  # State from outside the module is known only by tracing.
            _programs[key] = program, fingerprint.held
            if len(_programs) > _KEPT:
                del _programs[next(iter(_programs))]
        return program, state
