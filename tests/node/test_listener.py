"""A node behind a proxy that ends TLS, and what it logs."""

import json

import pytest
import torch

import syftnode as sy
from syftnode.node import certificates
from syftnode.protocol.url import Link
from tests.middlemen import cut_off, splice, tcp_server
from tests.node.test_certificates import issue
from tests.ports import reserved_port
from tests.support import CommandFailed, cli, site, write_table


def test_links_name_the_public_url_and_the_log_has_no_secret(tmp_path, monkeypatch):
    cut_off(monkeypatch, **{"node.test": "127.0.0.1"})
    issue(tmp_path, "proxy", issue(tmp_path, "ca"))
    context = certificates.context_for(tmp_path / "proxy.pem", tmp_path / "proxy.key")
    table = write_table(tmp_path / "t.csv", torch.full((3, 1), 31337.0))
    with (
        reserved_port() as inner,
        tcp_server(lambda sock: splice(context.wrap_socket(sock, server_side=True), inner)) as outer,
        (tmp_path / "log").open("w") as log,
        site(
            tmp_path / "state",
            f"--port={inner}",
            f"--public-url=https://node.test:{outer}",
            f"--data=t={table}",
            stderr=log,
        ) as node,
    ):
        link = Link.parse(node.run("invite", "ann"))
        assert link._replace(token=None).url() == f"wss://node.test:{outer}/"
        assert node.run("health") == "ok"
        # The certificate is for the address, so the name is tried with a pin.
        pinned = link._replace(pin=certificates.pin_of_file(tmp_path / "proxy.pem"))
        with (
            sy.connect(pinned.url()) as named,
            sy.connect(link._replace(host="127.0.0.1").url(), ca=tmp_path / "ca.pem"),
        ):
            data = named.datasets["t"].data
            assert node.approve(data.mean().request("why")).item() == 31337
            with pytest.raises(sy.RequestFailedError):
                node.approve(data[data.long()[0]].request("fails, and torch quotes the value"))
        with pytest.raises(sy.AuthenticationError):
            sy.connect(pinned._replace(token=link.token[1:]).url())
    text = (tmp_path / "log").read_text()
    assert sum("filed request" in json.loads(line)["message"] for line in text.splitlines()) == 2
    assert not any(secret in text for secret in (link.token[1:], Link.parse(node.link).token, "31337"))


@pytest.mark.parametrize(
    ("options", "text"),
    [(["https://node.test", "--no-auth"], "--no-auth would let in"), (["http://node.test"], "in the clear")],
)
def test_what_cannot_go_with_a_public_url(options, text):
    with pytest.raises(CommandFailed, match=text):
        cli("serve", "--public-url", *options)
