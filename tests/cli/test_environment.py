"""Settings from variables."""

from pathlib import Path

import pytest

import syftnode as sy
from syftnode.cli.daemon import settings_from
from syftnode.cli.parser import build_parser

LINK = "wss://hub.test/?token=secret&pin=p"


def parse(monkeypatch, *arguments, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"SYFTNODE_{name}", str(value))
    return build_parser().parse_args(arguments)


def test_each_kind_of_option(monkeypatch):
    variables = {"JOB_SECONDS": 5, "MEMORY": "1G", "TLS": "yes", "NO_AUTH": 0, "NAME": "a, b", "HUB": LINK, "ID": ""}
    options = parse(monkeypatch, "serve", DATA="t=a b.csv,u=c.csv", **variables)
    settings = settings_from(options)
    assert (settings.job_seconds, settings.memory, settings.tls, settings.no_auth) == (5, 2**30, True, False)
    assert (settings.names, settings.hub.url(), settings.id) == (("a", "b"), LINK.replace("test", "test:443"), None)
    assert options.data == [("t", Path("a b.csv")), ("u", Path("c.csv"))]
    assert "secret" not in repr(settings)


@pytest.mark.parametrize("command", ["serve", "hub"])
def test_every_option_has_a_variable(command, capsys, monkeypatch):
    with pytest.raises(SystemExit):
        build_parser().parse_args([command, "--help"])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  --")]
    assert len(lines) > 10
    plain = vars(build_parser().parse_args([command]))
    for flag in (line.split()[0] for line in lines):
        with monkeypatch.context() as patch:
            try:
                assert vars(parse(patch, command, **{flag[2:].replace("-", "_").upper(): "1"})) != plain, flag
            except SystemExit:
                assert f"argument {flag}" in capsys.readouterr().err


def test_a_flag_wins(monkeypatch):
    options = parse(monkeypatch, "serve", "--port=2", "--name", "c", "--hub", LINK, PORT=1, NAME="a", HUB_FILE="/none")
    assert (options.port, options.names, options.hub.host) == (2, ["c"], "hub.test")


def test_the_owners_commands_take_the_folder(monkeypatch):
    assert parse(monkeypatch, "data", "list", STATE="here").state == Path("here")


@pytest.mark.parametrize(("name", "value"), [("NO_AUTH", "secret"), ("HUB", "hub.test/?token=secret")])
def test_a_bad_value_is_refused_and_not_quoted(monkeypatch, capsys, name, value):
    with pytest.raises(SystemExit):
        parse(monkeypatch, "serve", **{name: value})
    assert "secret" not in capsys.readouterr().err


def test_a_launched_process_ignores_them(monkeypatch, tmp_path):
    monkeypatch.setenv("SYFTNODE_STATE", str(tmp_path))
    with sy.launch_hub() as hub:
        assert hub.link
    assert not list(tmp_path.iterdir())
