"""Three owners who are each other's peers. Alice and bob have private data, and alice uses TLS."""

import contextlib
import itertools

import torch

from tests.support import made_up_table, site, write_table

NAMES = ("alice", "bob", "carol")
WARDS = [made_up_table(seed, rows=24, columns=3) for seed in (1, 2)]
NUMBERS = {"x": (2.0, 3.0), "large": (3e7, 3e7), "vast": (1.0, 3e12)}


def arguments(folder, name):
    given = ["--id", name, *(["--tls"] if name == "alice" else [])]
    if name != "carol":
        place = NAMES.index(name)
        data, _, labels = WARDS[place]
        given += ["--data", f"ward={write_table(folder / f'{name}.csv', data, labels)}", "--target", "label"]
    return given


@contextlib.contextmanager
def three_owners(folder):
    with contextlib.ExitStack() as stack:
        sites = [stack.enter_context(site(folder / name, *arguments(folder, name))) for name in NAMES]
        for name, values in NUMBERS.items():
            for owner, value in zip(sites, values, strict=False):
                owner.run("data", "add", name, write_table(folder / "number.csv", torch.tensor([[value]])))
        for first, second in itertools.permutations(sites, 2):
            befriend(first, second)
        yield sites


def befriend(first, second):
    first.run("peer", "add", second.run("invite", f"node {first.state.name}"))


def share(tensor, nodes, **options):
    return tensor.fix_precision().share(*nodes[:2], crypto_provider=nodes[2], **options)


def shared_pair(nodes, name):
    return [share(node.datasets[name].data, nodes) for node in nodes[:2]]


def approve(request, *sites):
    for each in sites:
        each.run("requests", "approve", request.id)
    return request
