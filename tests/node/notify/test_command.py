"""Running the owner's command."""

import shlex
import time

import psutil
import pytest

from syftnode.node.notify import Command
from tests.support import CommandFailed, cli, eventually, gone


def script(text, *arguments, **options):
    return Command(shlex.join(["sh", "-c", text, "sh", *map(str, arguments)]), **options)


@pytest.mark.parametrize("text", ["", " ", "no-such-program --password=secret", "'unclosed secret", "/", __file__])
def test_a_command_that_cannot_run_is_refused_at_the_start(tmp_path, text):
    with pytest.raises(CommandFailed, match="--notify") as caught:
        cli("serve", "--notify", text, "--state", tmp_path / "state")
    assert "secret" not in str(caught.value)
    assert not (tmp_path / "state").exists()


def test_words_are_split_and_nothing_is_expanded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Command("touch 'a b' $HOME ; `id` *").run(b"") is None
    assert {path.name for path in tmp_path.iterdir()} == {"a b", "$HOME", ";", "`id`", "*"}


def test_it_gets_the_whole_event_and_none_of_the_nodes_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("SYFTNODE_HUB", "secret")
    monkeypatch.setenv("MAIL_TO", "grace")
    event = b"x" * 300_000
    assert script('cat /dev/stdin > "$1/event"; env > "$1/env"', tmp_path).run(event) is None
    assert (tmp_path / "event").read_bytes() == event
    variables = (tmp_path / "env").read_text()
    assert ("SYFTNODE_HUB" in variables, "MAIL_TO=grace" in variables) == (False, True)
    assert Command("true").run(event) is None


def test_a_failure_is_described(tmp_path):
    assert script("echo no route >&2; exit 3").run(b"") == "ended with status 3 (no route)"
    (program := tmp_path / "program").touch(0o700)
    command = Command(str(program))
    program.unlink()
    assert command.run(b"") == "could not be started (No such file or directory)"


@pytest.mark.parametrize(
    ("rest", "problem"),
    [("wait", "was stopped after 0.5 s"), ("yes >&2", "was stopped after 0.5 s"), ("exit", None)],
    ids=["hangs", "floods", "leaves a child"],
)
def test_it_has_a_time_limit_and_leaves_no_process(tmp_path, rest, problem):
    began, used = time.monotonic(), time.thread_time()
    command = script(f'trap "" TERM; sleep 60 & echo $! > "$1"; {rest}', tmp_path / "pid", seconds=0.5)
    assert command.run(b"x" * 300_000) == problem
    assert time.monotonic() - began < 5
    assert time.thread_time() - used < 0.25
    child = int((tmp_path / "pid").read_text())
    eventually(lambda: gone(each for each in psutil.process_iter() if each.pid == child), 5)
