"""compose.yaml's own commands and variables, as processes on loopback. No container is started."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

import syftnode as sy
from syftnode.protocol.url import Link
from tests.support import eventually

SERVICES = yaml.safe_load((Path(__file__).parents[1] / "compose.yaml").read_text())["services"]


class Service:
    """A volume is a folder, and since all share one address, each takes a free port."""

    def __init__(self, name, folder):
        self.spec, self._mounts = SERVICES[name], {}
        for volume, path, *_ in (mount.split(":") for mount in self.spec["volumes"]):
            self._mounts[path] = folder / volume
            self._mounts[path].mkdir(0o700, exist_ok=True)
        variables = {name: self._here(value) for name, value in self.spec["environment"].items()}
        if variables.get("SYFTNODE_HOST") == "0.0.0.0":  # Off loopback TLS is on by itself.
            variables |= {"SYFTNODE_HOST": "127.0.0.1", "SYFTNODE_TLS": "1"}
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self._env = {**os.environ, **variables, "SYFTNODE_PORT": "0", "PATH": path}

    def _here(self, text):
        text = re.sub(r"\$\{HUB_NAME:-.*?\}", "localhost", text).replace("$$", "$")
        return re.sub(r"/state|/links", lambda found: str(self._mounts[found[0]]), text)

    @contextlib.contextmanager
    def up(self):
        with subprocess.Popen(map(self._here, self.spec["entrypoint"]), env=self._env, stdout=subprocess.PIPE) as child:
            try:
                yield child
            finally:
                child.terminate()

    def execute(self, *command):
        done = subprocess.run(command, env=self._env, capture_output=True, text=True, timeout=60)
        return done.stdout.strip() if done.returncode == 0 else None


def test_only_the_hub_has_a_port_and_no_link_is_written_down():
    assert [name for name, spec in SERVICES.items() if "ports" in spec] == ["hub"]
    assert "token=" not in str(SERVICES)


@pytest.mark.parametrize("names", [[], pytest.param(["alice", "bob", "carol"], marks=pytest.mark.slow)])
def test_its_commands_give_nodes_behind_a_hub(tmp_path, names):
    hub, nodes = Service("hub", tmp_path), [Service(name, tmp_path) for name in names]
    with contextlib.ExitStack() as stack:
        stack.enter_context(hub.up())
        eventually(lambda: hub.execute(*hub.spec["healthcheck"]["test"][1:]), 60)
        invitations = []
        for _ in range(2):  # It runs at each `up`, and must not replace the links.
            with Service("invite", tmp_path).up() as invite:
                assert invite.wait(60) == 0
            invitations.append({path.name: path.read_text() for path in (tmp_path / "links").iterdir()})
        assert invitations[0] == invitations[1]
        assert invitations[0].keys() == SERVICES.keys() - {"hub", "invite"}
        for child in [stack.enter_context(node.up()) for node in nodes]:
            assert any(line.startswith(b"ws://127.0.0.1:") for line in child.stdout)
        for name, node in zip(names, nodes, strict=True):
            assert node.execute("syftnode", "health") == "ok"
            link = node.execute("syftnode", "invite", "ada")
            assert Link.parse(link).hub.pin == Link.parse(invitations[0][name]).pin
            with sy.connect(link) as worker:
                assert (worker.id, (torch.ones(2).send(worker) * 3).tolist()) == (name, [3, 3])
