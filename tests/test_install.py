"""The package as users get it, outside the checkout: from a wheel, from git, and by the Dockerfile's commands."""

import json
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import syftnode as sy

ROOT = Path(__file__).parents[1]


class Machine:
    """A new virtual environment, and an empty folder to work in.

    Unless it is `bare`, it borrows this environment's packages, syftnode aside, and downloads nothing.
    """

    def __init__(self, folder, bare=False):
        self.home, self.prefix, self.temporary = folder / "home", folder / "venv", folder / "tmp"
        self.home.mkdir()
        self.temporary.mkdir()
        venv.create(self.prefix, symlinks=True, with_pip=bare)
        self.env = {**os.environ, "PATH": f"{self.prefix}/bin:{os.environ['PATH']}", "TMPDIR": str(self.temporary)}
        self.env.pop("PYTHONPATH", None)
        if not bare:
            (packages,) = self.prefix.glob("lib/*/site-packages")
            (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
            (self.prefix / "bin/pip").write_text('#!/bin/sh\nexec python -m pip "$@"\n')
            (self.prefix / "bin/pip").chmod(0o755)
            self.env |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}  # pip reads 0 as "do not isolate"

    def run(self, command, cwd=None, check=True):
        done = subprocess.run(command, shell=True, cwd=cwd or self.home, env=self.env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def check_own_copy(self):
        found = self.run("python -c 'import syftnode; print(syftnode.__file__)'").stdout
        assert Path(found.strip()).is_relative_to(self.prefix)
        assert (self.prefix / "bin/syftnode").exists()


def check_demo(machine):
    machine.check_own_copy()
    printed = machine.run("syftnode demo").stdout
    accuracies = re.findall(r"(?:across three nodes|pooled local fit) +(\S+)", printed)
    assert [float(accuracy) >= 0.95 for accuracy in accuracies] == [True, True]
    assert "Refused: this tensor derives from private data" in printed
    assert re.search(r"Columns +biopsies: mean texture, worst area, worst smoothness, diagnosis\n", printed)
    assert re.findall(r"(\w+)'s owner approves", printed) == ["alice", "bob", "carol"]
    assert re.search(r"Table 1.*\n.*Overall +benign +malignant.*\n +n +426 +264 +162\b", printed)
    assert re.search("Wolberg.*CC BY 4.0", printed, re.DOTALL)
    assert [psutil.pid_exists(int(pid)) for pid in set(re.findall(r"process (\d+)", printed))] == [False] * 3
    assert [*machine.home.iterdir(), *machine.temporary.glob("syftnode*")] == []


def test_the_demo_from_a_wheel(tmp_path):
    machine = Machine(tmp_path)
    machine.run(f"python -m hatchling build --target wheel --directory {shlex.quote(str(tmp_path))}", cwd=ROOT)
    machine.run("pip install --no-deps --ignore-installed ../*.whl")
    assert list(machine.prefix.glob("lib/*/site-packages/syftnode/samples/CREDIT.md"))
    check_demo(machine)


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_the_demo_from_git(tmp_path):
    machine = Machine(tmp_path)
    machine.run(f"pip install --no-deps --ignore-installed git+{ROOT.as_uri()}")
    check_demo(machine)


def dockerfile():
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    return [tuple(line.split(maxsplit=1)) for line in text.splitlines() if line and not line.startswith("#")]


def build(machine, source):
    """Follow the Dockerfile's COPY and pip lines. Its other RUN lines change the system, which a test must not."""
    admitted = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for instruction, rest in dockerfile():
        if instruction == "COPY":
            *names, destination = rest.split()
            for name in names:
                assert name in admitted
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / destination)
        elif instruction == "RUN" and rest.startswith("pip "):
            if "PIP_NO_INDEX" in machine.env:  # Borrowed packages are whatever versions they are.
                (source / "constraints.txt").write_text(f"torch=={version('torch').partition('+')[0]}\n")
            machine.run(rest, cwd=source)


@pytest.mark.parametrize(
    "bare", [False, pytest.param(True, marks=[pytest.mark.slow, pytest.mark.timeout(1200)])], ids=["borrowed", "bare"]
)
def test_the_dockerfiles_commands(tmp_path, bare):
    machine, last = Machine(tmp_path, bare), dict(dockerfile())
    (source := tmp_path / "src").mkdir()
    build(machine, source)
    shutil.rmtree(source)
    machine.check_own_copy()
    if bare:
        assert "nvidia" not in machine.run("pip freeze").stdout

    start, health = json.loads(last["ENTRYPOINT"]), json.loads(last["HEALTHCHECK"].partition("CMD")[2])
    assert last["USER"] not in ("root", "0")
    assert start[start.index("--host") + 1] == "0.0.0.0"
    (state := tmp_path / "state").mkdir(0o700)
    here = {last["VOLUME"]: str(state), "0.0.0.0": "127.0.0.1"}
    start, health = ([here.get(word, word) for word in command] for command in (start, health))
    assert machine.run(shlex.join(health), check=False).returncode == 1

    # Off loopback TLS is on by itself, so on loopback it is asked for.
    start += ["--tls", "--port", "0"]
    with subprocess.Popen(start, cwd=machine.home, env=machine.env, stdout=subprocess.PIPE, text=True) as node:
        try:
            assert "token" not in next(line for line in node.stdout if line.startswith("wss://"))
            link = machine.run(shlex.join(["syftnode", "link", "--state", str(state)])).stdout
            machine.run(shlex.join(health))
            with sy.connect(link) as worker:
                assert (torch.arange(3).send(worker) * 2).get().tolist() == [0, 2, 4]
        finally:
            node.terminate()
    assert node.returncode == 0
    assert machine.run(shlex.join(health), check=False).returncode == 1


def test_every_dependency_is_pinned():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    pins = {canonicalize_name(name): pin for name, pin in lines}
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for wanted in map(Requirement, group):
            if wanted.name != "syftnode":
                pin = pins.get(canonicalize_name(wanted.name))
                assert pin, f"{wanted} is not in constraints.txt; run `make pins`"
                assert pin in wanted.specifier, f"{wanted} is pinned at {pin}; run `make pins`"


def imported(log):
    """The top-level packages in what `python -X importtime` prints."""
    return set(re.findall(r"^import time:.*\| +(\w+)", log, re.MULTILINE))


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "syftnode", "--help"]
    packages = imported(subprocess.run(command, capture_output=True, text=True, check=True).stderr)
    assert packages & {"syftnode", "torch", "numpy"} == {"syftnode"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads memory maps")
def test_the_node_process_does_not_import_torch(tmp_path):
    def has_torch(process):
        return any("libtorch" in region.path for region in process.memory_maps())

    (tmp_path / "a.csv").write_text("a\n1\n")
    with sy.launch_node("--public", f"a={tmp_path}/a.csv") as node, sy.connect(node.link) as worker:
        assert (worker.datasets["a"].data + 1).get().tolist() == [[2]]
        process = psutil.Process(node.process.pid)
        assert not has_torch(process)
        assert any(map(has_torch, process.children()))
