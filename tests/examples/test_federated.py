import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "federated.py"


@pytest.mark.slow  # The notebook on federated training does much the same.
def test_it_learns_within_the_budgets():
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"accuracy: (\S+)", done.stdout)[1]) > 0.8  # Always guessing benign gives 0.65.
    # Of 5, the run takes 3.7622 at the budget's delta, and the query at north takes 1.
    assert "Budget left: {'north': 0.2378, 'south': 1.2378, 'west': 1.2378}" in done.stdout
