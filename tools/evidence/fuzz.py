"""Coverage-guided fuzzing of what reads a peer's bytes. Anything but a value or a SyftError is a finding.

    python -m tools.evidence.fuzz [--runs 1000000] [TARGET ...]

Each target runs under libFuzzer, in a process of its own, with the caps below. The input behind each finding is kept
in the output folder, and `--replay FILE` runs one again with its traceback.
"""

import argparse
import json
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

INPUT_BYTES = 8192
INPUT_SECONDS = 10
TARGET_SECONDS = 3600
MEMORY_MB = 2048
ADDRESS_SPACE_MB = 16_384  # torch maps far more than it uses


def fuzz(name, runs, corpus, output):
    """The child process. libFuzzer ends it."""
    import atheris
    import torch  # noqa: F401  It is loaded first, and so left uninstrumented.

    with atheris.instrument_imports(include=["syftnode"], enable_loader_override=False):
        from syftnode.protocol.errors import SyftError
        from tools.evidence.fuzz_targets import TARGETS, mutate
    target, counts = TARGETS[name], {"accepted": 0, "refused": 0, "untyped": 0}

    def attempt(data):
        try:
            target.read(data)
            counts["accepted"] += 1
        except SyftError:
            counts["refused"] += 1
        except Exception as error:
            counts["untyped"] += 1
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "/syftnode/" in frame.filename]
            where = f"{Path(ours[-1].filename).stem}-{ours[-1].lineno}" if ours else "outside"
            (output / f"{name}-{type(error).__name__}-{where}").write_bytes(data)
        if (total := sum(counts.values())) % 10_000 == 0 or total >= runs:
            print(json.dumps(counts), flush=True)

    def mutator(data, most, seed):
        rng = random.Random(seed)
        changed = mutate(target, data, rng, atheris.Mutate) if rng.random() < 0.75 else None
        return changed if changed and len(changed) <= most else atheris.Mutate(data, most)

    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_MB * 2**20,) * 2)
    flags = {
        "runs": runs,
        "seed": 1,
        "max_len": INPUT_BYTES,
        "timeout": INPUT_SECONDS,
        "max_total_time": TARGET_SECONDS,
        "rss_limit_mb": MEMORY_MB,
        "artifact_prefix": f"{output}/{name}-",
        "print_final_stats": 1,
    }
    atheris.Setup(["fuzz", str(corpus), *(f"-{k}={v}" for k, v in flags.items())], attempt, custom_mutator=mutator)
    atheris.Fuzz()


def run(name, seeds, runs, output):
    """Returns the target's figures."""
    for old in output.glob(f"{name}-*"):
        old.unlink()
    began, log = time.monotonic(), output / f"{name}.log"
    with tempfile.TemporaryDirectory(prefix="syftnode-fuzz-") as corpus, log.open("w") as errors:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed[:INPUT_BYTES])
        command = [sys.executable, "-m", "tools.evidence.fuzz", name, f"--runs={runs}", f"--output={output}"]
        child = subprocess.run(
            [*command, f"--corpus={corpus}"],
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            timeout=TARGET_SECONDS + 300,
            env={**os.environ, "OMP_NUM_THREADS": "1"},
        )
    said = log.read_text(errors="replace")

    def last(pattern):
        return int(["0", *re.findall(pattern, said)][-1])

    return {
        "inputs": last(r"number_of_executed_units: (\d+)"),
        **json.loads(["{}", *child.stdout.splitlines()][-1]),
        "edges": last(r" cov: (\d+)"),
        "peak MB": last(r"peak_rss_mb: +(\d+)"),
        "slowest seconds": last(r"slowest_unit_time_sec: +(\d+)"),
        "seconds": round(time.monotonic() - began),
        "exit status": child.returncode,
        "findings": sorted(path.name for path in output.glob(f"{name}-*")),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="default: all")
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--output", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--replay", type=Path, metavar="FILE")
    parser.add_argument("--corpus", help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # torch has some for each experimental dtype
    if options.corpus:
        return fuzz(options.targets[0], options.runs, options.corpus, options.output)

    from tools.evidence.fuzz_targets import TARGETS

    if options.replay:
        return TARGETS[options.replay.name.partition("-")[0]].read(options.replay.read_bytes()) and 0
    options.output.mkdir(parents=True, exist_ok=True)
    passed = True
    for name in options.targets or TARGETS:
        figures = run(name, TARGETS[name].seeds(), options.runs, options.output)
        print(name, json.dumps(figures), flush=True)
        passed &= figures["inputs"] >= options.runs and not figures["findings"] and not figures["exit status"]
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
