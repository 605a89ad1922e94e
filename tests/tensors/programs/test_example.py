"""The example, and the manual's code, run as a user runs them."""

import re
import subprocess
import sys
from pathlib import Path

import syftnode as sy

ROOT = Path(__file__).parents[3]


def test_the_example(links):
    command = [sys.executable, ROOT / "examples" / "plans.py", links["alice"], links["bob"]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout.endswith("same sign: [True, False, True]\n"), done.stderr


def test_the_manuals_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "plans.md").read_text(), re.DOTALL)
    assert blocks
    with sy.VirtualWorker(id="alice") as alice, sy.VirtualWorker(id="bob") as bob:
        exec("\n".join(blocks), {"alice": alice, "bob": bob})
