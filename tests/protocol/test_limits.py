"""docs/limits.md against the code, and the refusals that no feature's own tests reach."""

import ast
import contextlib
import importlib
import re
from pathlib import Path

import pytest
import torch

import syftnode as sy
from syftnode.node.settings import Settings
from syftnode.protocol import limits
from syftnode.protocol import messages as m

PACKAGE = Path(sy.__file__).parent
ROWS = re.findall(r"^\| [^*|]+ \| ([^|]+) \| `(.+?)` \|", (PACKAGE.parent / "docs/limits.md").read_text(), re.MULTILINE)
UNITS = {"": 1, "s": 1, "KiB": limits.KIB, "MiB": limits.MIB, "GiB": limits.GIB}


def actual(name):
    if name.startswith("--"):
        return getattr(Settings(), name[2:].replace("-", "_"))
    module, _, constant = name.rpartition(".")
    return getattr(importlib.import_module(f"syftnode.{module or 'protocol.limits'}"), constant)


def test_the_stated_limits_are_the_real_ones():
    stated = {name: text.partition(" ") for text, name in ROWS if name != "--memory"}
    stated = {name: int(number.replace(",", "")) * UNITS[unit] for name, (number, _, unit) in stated.items()}
    assert stated == {name: actual(name) for name in stated}
    assert actual("--lease") == limits.PATIENCE_SECONDS > 600 + limits.SILENCE_SECONDS


def test_every_limit_is_stated():
    """Those of the protocol, and any constant that a LimitError quotes."""
    known = {name for name in vars(limits) if name.isupper()}
    for path in PACKAGE.rglob("*.py"):
        if "LimitError(" in (source := path.read_text()):
            for call in ast.walk(ast.parse(source)):
                if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "LimitError":
                    names = (getattr(each, "id", getattr(each, "attr", "")) for each in ast.walk(call))
                    known.update(filter(str.isupper, names))
    assert known - {name.rpartition(".")[2] for _, name in ROWS} == {"VERSION", "KIB", "MIB", "GIB"}


def test_too_many_objects_are_refused_until_some_are_freed(monkeypatch):
    monkeypatch.setattr(limits, "OBJECTS", 5000)
    with sy.VirtualWorker() as worker:
        held = [torch.ones(1).send(worker)]
        with pytest.raises(sy.LimitError, match="5,000 objects"):  # noqa: PT012
            while len(held) < 5000 + 4096:
                held.append(held[0] + 1)
            worker.synchronize()
        assert held[4900].item() == 2
        del held[1:]
        with contextlib.suppress(sy.LimitError):  # for the operators that were still queued
            worker.synchronize()
        assert (held[0] + 2).item() == 3


@pytest.mark.parametrize(
    ("message", "text"),
    [
        (m.ObjectMessage("x" * (limits.ID_CHARACTERS + 1), 1), "at most 128 characters"),
        (m.ObjectMessage(1, torch.ones((1,) * (limits.DIMENSIONS + 1))), "at most 64 dimensions"),
    ],
)
def test_an_id_or_a_shape_that_is_too_long_is_refused(message, text):
    with sy.VirtualWorker() as worker, pytest.raises(sy.ProtocolError, match=text):
        worker.channel.ask(message)
