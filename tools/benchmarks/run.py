"""Runs syftnode beside its peers, and writes the table and the plot in docs/performance.md.

Each workload runs next to its peer's, and the whole list several times over, so that a busy moment of the machine falls
on both. A figure is the median over those passes.

Given names, as in `run.py glm boost`, it runs only those, prints their rows, and leaves the page as it is.
"""

import argparse
import json
import math
import os
import platform
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

from matplotlib.figure import Figure

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs" / "performance.md"
OURS, RPC = "bench_syftnode.py", "bench_torch_rpc.py"
PLOTTED = ("torch-rpc", "flower", "opacus", "local", "crypten", "spu", "phe", "pandas", "statsmodels' glm", "XGBoost")
EAGER = (
    ("mlp", "MLP with dropout", ("small", "wide", "deep"), "<= 2"),
    ("gru", "two recurrent layers", ("small", "wide", "lstm"), "<= 1.5"),
    ("encoder", "Transformer encoder", ("small", "wide"), "<= 1.3"),
    ("lengths", "encoder at new lengths", ("small", "wide"), "<= 2.5"),
)
EMBEDDINGS = ("small", "bag", "wide", "lstm", "transformer")
SITES = ("mlp", "uneven", "dropout", "wide", "cnn")
TRACED = ("resnet", "cnn", "transformer")
# Each is given as an option: an interpreter that has it, or a folder that it is installed in.
IN_INTERPRETERS, IN_FOLDERS = ("flower", "pysyft", "spu"), ("crypten", "pfl")

REPEATED = [
    *((script, workload) for workload in ("W1", "W2", "W3", "W4") for script in (RPC, OURS)),
    *((RPC, "W4.cnn.local"), (OURS, "W4.cnn")),
    *(("bench_plans.py", workload) for workload in ("plan.cnn", "plan.transformer", "plan.round_trip")),
    *(("bench_flower.py", "W5"), ("bench_federated.py", "W5"), ("bench_federated.py", "loop")),
    *(("bench_crypten.py", "W6"), ("bench_sharing.py", "W6"), ("bench_paillier.py", "W7")),
    *(("bench_pysyft.py", workload) for workload in ("W1", "W2", "W4")),
    *(("bench_datasets.py", workload) for workload in ("preview.numbers", "preview.export")),
]
ONCE = [
    (OURS, "link"),
    *(("bench_federated.py", name) for name in ("dp", "coordinator.4", "coordinator.12", "thousand")),
    ("bench_sharing.py", "W6.relayed"),
    *(("bench_encrypted.py", name) for name in ("functions", "cnn")),
    *(("bench_studies.py", name) for name in ("glm", "releases")),
    ("bench_boost.py", "boost"),
    *(("bench_models.py", name) for name in ("images", "lora")),
    *(("bench_eager.py", f"eager.{name}") for name in ("start", *(family for family, *_ in EAGER))),
    *(("bench_private.py", f"embedding.{name}") for name in EMBEDDINGS),
    *((script, f"sites.{name}") for name in SITES for script in ("bench_simulation.py", "bench_pfl.py")),
    *(("bench_tracing.py", f"tracing.{name}") for name in TRACED),
    *(("bench_spu.py", "W8"), ("bench_sharing.py", "W8"), ("bench_sharing.py", "W8.link")),
]
TENFOLD = [(OURS, "W3"), (OURS, "link"), ("bench_studies.py", "glm")]
NAMES = list(dict.fromkeys(workload.partition(".")[0] for _, workload in REPEATED + ONCE))


def planned(names, passes):
    """Each run's script, workload and scale. A name stands for all its workloads, as "plan" does for "plan.cnn"."""
    each_pass = [(*job, 1) for job in REPEATED] + [(OURS, "W2", 10)]
    plan = each_pass * passes + [(*job, 1) for job in ONCE] + [(*job, 10) for job in TENFOLD]
    return [job for job in plan if job[1].partition(".")[0] in names]


def measure(plan, peers):
    """Each figure's value in each pass."""
    values = defaultdict(list)
    for script, workload, scale in plan:
        peer = script.removeprefix("bench_").removesuffix(".py")
        python = peers[peer] if peer in IN_INTERPRETERS else sys.executable
        settings = {"SCALE": str(scale), **({"PYTHONPATH": os.path.abspath(peers[peer])} if peer in IN_FOLDERS else {})}
        settings["NODE_PYTHON"] = sys.executable
        done = subprocess.run(
            [python, HERE / script, workload], env=os.environ | settings, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{script} {workload} failed:\n{done.stderr}")
        for row in map(json.loads, done.stdout.splitlines()):
            print(f"x{scale}" if scale > 1 else "  ", row, flush=True)
            values[row["peer"], row["workload"] + ("" if scale == 1 else ".x10")].append(row["value"])
    return values


def with_ranges(values, passes):
    """The rows that were measured, from the medians. Each ends with its ratio in each pass."""

    def rows(choose):
        return comparisons(defaultdict(lambda: math.nan, {key: choose(each) for key, each in values.items()}))

    by_pass = [rows(lambda each, at=at: each[at % len(each)]) for at in range(passes)]
    return [
        (*row, [each[at][2] / each[at][4] for each in by_pass])
        for at, row in enumerate(rows(statistics.median))
        if not math.isnan(row[2] + row[4])
    ]


def comparisons(figures):
    """Each row: its title, unit, our figure, what it is set against and that figure, and the bound on their ratio."""

    def row(title, unit, workload, peer, bound, theirs=None):
        other = figures[peer, workload] if theirs is None else theirs
        return title, unit, figures["syftnode", workload], peer, other, bound

    def ours(workload):
        return figures["syftnode", workload]

    def plan(name):
        allowed = 1.1 * figures["local", name] + ours("plan.round_trip")
        return row(f"Plan's forward pass, {name[5:]}", "ms", name, "1.1 x local + a round trip", "<= 1", allowed)

    def traced(title, name, call, other, other_call):
        return row(f"{title}, {name}", "s", f"tracing.{name}.{call}", other, None, ours(f"tracing.{name}.{other_call}"))

    def linear(title, unit, workload, bound, factor=1):
        return row(
            f"{title}, ten times as large", unit, f"{workload}.x10", "syftnode, scaled", bound, factor * ours(workload)
        )

    return [
        row("W1 round trip", "us", "W1", "torch-rpc", "<= 0.5"),
        row("W2 chain of small operators", "ops/s", "W2", "torch-rpc", ">= 12"),
        row("W3 put 64 MiB", "MB/s", "W3.put", "torch-rpc", ">= 0.8"),
        row("W3 get 64 MiB", "MB/s", "W3.get", "torch-rpc", ">= 0.8"),
        row("W3 growth of the node's processes", "MiB", "W3.rss", "the tensor", "<= 1.3", 64),
        row("W4 eager step, MLP", "ms", "W4", "torch-rpc", "<= 0.333"),
        row("W4 eager step, CNN", "ms", "W4.cnn", "local", "<= 1.2"),
        *(
            row(f"Eager Adam step, {title}, {size}", "ms", f"eager.{family}.{size}", "local", bound)
            for family, title, sizes, bound in EAGER
            for size in sizes
        ),
        row("A script that fetches x + x", "s", "eager.start", "import torch", "<= 1.3"),
        row("W1, PySyft 0.2.9's client", "us", "pysyft.W1", "pysyft", "<= 1"),
        row("W2, PySyft 0.2.9's client", "ops/s", "pysyft.W2", "pysyft", ">= 1"),
        row("W4, PySyft 0.2.9's client", "ms", "pysyft.W4", "pysyft", "<= 1"),
        row(
            "100 steps over a 50 ms link",
            "ms",
            "link.delayed",
            "loopback + 5 round trips",
            "<= 1",
            ours("link.loopback") + 250,
        ),
        plan("plan.cnn"),
        plan("plan.transformer"),
        row("W5 round, 10M parameters", "s", "W5", "flower", "<= 0.333"),
        row("W5 with secure aggregation", "s", "W5.secure", "flower", "<= 1", figures["flower", "W5"]),
        row("An epoch on a node", "s", "loop", "local", "<= 1.1"),
        row("A DP-SGD epoch on a node", "s", "dp", "opacus", "<= 1.1"),
        *(row(f"DP-SGD with an embedding, {n}", "s", f"embedding.{n}", "opacus", "<= 0.5") for n in EMBEDDINGS),
        *(row(f"A round of 1,000 small sites, {n}", "s", f"sites.{n}", "local", "<= 0.333") for n in SITES),
        *(row(f"The same, {n}", "s", f"sites.{n}", "pfl", None) for n in SITES),
        *(traced("`evaluate` of a traced model", n, "evaluate", "a changed model", "changed") for n in TRACED),
        *(traced("A first `fit` of one round", n, "first", "a second", "again") for n in TRACED),
        row("Coordinator's memory, 12 sites", "MiB", "coordinator.12", "4 sites", "<= 1.1", ours("coordinator.4")),
        row("1,000 simulated sites", "MiB", "thousand", "4 GB", "<= 1", 4e9 / 2**20),
        row("W6 shared MLP inference", "ms", "W6", "crypten", "<= 0.5"),
        row("W6, one row of a small MLP", "ms", "W6.small", "crypten", "<= 0.5"),
        row("W6, 256 rows of a deeper MLP", "ms", "W6.deep", "crypten", "<= 0.5"),
        row("W6 with bound=8", "ms", "W6.bounded", "crypten", None, figures["crypten", "W6"]),
        row("W6 on a batch not used before", "ms", "W6.fresh", "crypten", "<= 1", figures["crypten", "W6"]),
        row("W6 between nodes that are not peers", "ms", "W6.relayed", "crypten", None, figures["crypten", "W6"]),
        row("W6 largest error", "", "W6.error", "allowed", "<= 1", 1e-3),
        *(
            row(f"Shared {name}, worst error", "", f"{name}.error", "1e-3 relative or 2 units", "<= 1", 1)
            for name in ("exp", "log", "reciprocal", "sigmoid", "tanh")
        ),
        row("W8 shared CNN with softmax", "ms", "W8", "spu", "<= 0.25"),
        row("W8 on a batch not used before", "ms", "W8.fresh", "spu", "<= 0.25", figures["spu", "W8"]),
        row("W8, one image", "ms", "W8.one", "spu", "<= 0.25"),
        row("W8, colour and 100 classes", "ms", "W8.colour", "spu", "<= 0.25"),
        row("W8 across 50 ms links", "ms", "W8.link", "25 ms for each round", None, 25 * ours("W8.rounds")),
        row("Shared CNN, the plain model's labels", "%", "cnn.agreement", "required", ">= 1", 99.5),
        row("W7 encrypt, add and decrypt", "values/s", "W7", "phe", ">= 50"),
        *(row(f"W7 {stage} alone", "values/s", f"W7.{stage}", "phe", None) for stage in ("encrypt", "add", "decrypt")),
        row("W7, ten values", "values/s", "W7.few", "phe", None),
        row("W7, 100 values and 3072 bits", "values/s", "W7.3072", "phe", ">= 50"),
        row("W7 with one operand reversed", "values/s", "W7.reversed", "phe", None, figures["phe", "W7"]),
        row("Previewing a 45 MB CSV of numbers", "s", "preview.numbers", "pandas", "<= 1"),
        row("Previewing a 45 MB CSV of mixed columns", "s", "preview.export", "pandas", "<= 1"),
        row("Logistic regression, 1,000,000 rows", "s", "glm", "statsmodels' glm", "<= 0.333"),
        row("Logistic regression, the same", "s", "glm", "statsmodels' logit", "<= 0.333"),
        row("A study's 1,000th release", "ms", "release.1000", "its 10th", "<= 2", ours("release.10")),
        row("A round on images, with augmentation", "s", "images", "local", "<= 1.1"),
        row("A round of DistilBERT with LoRA", "s", "lora", "local", "<= 1.1"),
        row("Boosted trees, 1,000,000 rows", "s", "boost", "XGBoost", "<= 3"),
        row("Boosted trees, the same", "s", "boost", "XGBoost, one thread", None),
        row("Boosted trees, AUC's distance from XGBoost's", "", "boost.auc", "allowed", "<= 1", 0.005),
        linear("Logistic regression", "s", "glm", "<= 1.2", 10),
        linear("W2", "ops/s", "W2", ">= 0.8"),
        linear("W3 put", "MB/s", "W3.put", ">= 0.8"),
        linear("W3 get", "MB/s", "W3.get", ">= 0.8"),
        linear("W3 growth", "MiB", "W3.rss", "<= 1.2", 10),
        linear("The slow link's steps", "ms", "link.delayed", "<= 1.2", 10),
    ]


def is_met(ratio, bound):
    sign, limit = bound.split()
    return ratio <= float(limit) if sign == "<=" else ratio >= float(limit)


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(rows, passes):
    lines = ["| Workload | syftnode | Set against | Ratio | Range | Target | Met |", "|---|--:|---|--:|---|---|---|"]
    for title, unit, ours, peer, theirs, bound, ratios in rows:
        verdict = "" if bound is None else "yes" if is_met(ours / theirs, bound) else "**no**"
        cells = (
            title,
            f"{number(ours)} {unit}".strip(),
            f"{peer}: {number(theirs)}",
            f"{ours / theirs:.2f}",
            f"{min(ratios):.2f} to {max(ratios):.2f}" if len(set(ratios)) > 1 else "",
            bound or "none",
            verdict,
        )
        lines.append(f"| {' | '.join(cells)} |")
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{os.cpu_count()} cores ({cpu[1] if cpu else platform.machine()}), {platform.system()}"
    software = f"Python {platform.python_version()}, torch {version('torch')}, Opacus {version('opacus')}"
    software += f", pandas {version('pandas')}"
    return "\n".join(
        [*lines, "", f"{machine}, {software}; medians of {passes} passes, and the ratio's range over them."]
    )


def plot(rows, path):
    against = [row for row in rows if row[5] and row[3] in PLOTTED][::-1]
    speeds = [ours / theirs if unit.endswith("/s") else theirs / ours for _, unit, ours, _, theirs, *_ in against]
    figure = Figure(figsize=(11, 1 + len(against) / 5), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([f"{row[0]} (against {row[3]})" for row in against], [speed - 1 for speed in speeds], left=1)
    axes.bar_label(bars, [f"{speed:.2f}x" for speed in speeds], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(speeds) / 3, 3 * max(speeds)), xlabel="syftnode's speed over the other's")
    axes.xaxis.set_major_formatter("{x:g}")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(NAMES)} (default: all)")
    for peer in IN_INTERPRETERS:
        parser.add_argument(f"--{peer}", metavar="PYTHON", help="an interpreter that has it")
    for peer in IN_FOLDERS:
        parser.add_argument(f"--{peer}", metavar="DIR", help="a folder that it is installed in")
    parser.add_argument("--passes", type=int, default=3)
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in NAMES]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(NAMES)}")
    plan = planned(options.names or NAMES, options.passes)
    for peer in (*IN_INTERPRETERS, *IN_FOLDERS):
        if not getattr(options, peer) and any(script == f"bench_{peer}.py" for script, *_ in plan):
            parser.error(f"these benchmarks need --{peer}; `make bench` gives it")
    print(text := table(rows := with_ranges(measure(plan, vars(options)), options.passes), options.passes))
    if options.names:
        return
    before, _, after = re.split(r"<!-- (?:begin|end) figures -->\n", PAGE.read_text())
    PAGE.write_text(f"{before}<!-- begin figures -->\n{text}\n<!-- end figures -->\n{after}")
    plot(rows, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main()
