"""An owner's client in Python, and plain HTTP."""

import contextlib
import http.client
from pathlib import Path
from urllib.parse import urlsplit

import syftnode as sy
from syftnode.node.approvals import studies
from syftnode.node.state import StateFolder
from syftnode.protocol import errors
from syftnode.protocol import messages as m
from syftnode.protocol.url import Link
from tests.support import raw_client

MANUAL = (Path(__file__).parents[3] / "docs/console.md").read_text()


def at_owner(link):
    return Link.parse(link)._replace(path="/owner").url()


def token_of(link):
    return Link.parse(link).token


@contextlib.contextmanager
def owner_calls(link, **options):
    """Gives a function from a question to its answer, which raises a failure."""
    with raw_client(at_owner(link), **options) as client:

        def ask(question):
            answer = client.call(question)
            if isinstance(answer, m.Failure):
                raise errors.from_code(answer.code, answer.text)
            return answer.value

        yield ask


def get(link, path, **headers):
    """The status, headers and body."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(link).netloc, timeout=30)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()


def train(model, node, dataset, rounds, **options):
    config = sy.TrainConfig(optimizer_args={"lr": 0.5}, batch_size=1000)
    return sy.fit(model, [node], dataset, config, rounds=rounds, progress=False, **options)


def pause(node, study):
    """As enough holds do."""
    with contextlib.closing(StateFolder(node.state)) as state:
        studies.count_hold(state, study.id, studies.HOLDS_TO_PAUSE)
