"""Replays what a real client sent to PySyft's own server, and compares the decoded replies."""

import json
import re
from pathlib import Path

import torch

from tests.compat.client import detailed, framed, loaded, unframed

FOLDER = Path(__file__).parent / "transcripts"
NAMES = sorted(path.stem for path in FOLDER.glob("*.jsonl"))


def frames(name):
    return [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_text().splitlines()]


def _renamed(tree, ids):
    if isinstance(tree, list):
        return [_renamed(item, ids) for item in tree]
    return ids.get(tree, tree) if type(tree) is int else tree


def _tags(tree):
    return sorted(map(detailed, tree[1])) if tree else []


def _tensor(body, named):
    object_id, payload, chain, grad, tags, description, *rest = body
    if chain and chain[0] == 14:  # the wrapper around a plan's result
        return _tensor(chain[1], named)
    is_hit = bool(chain) and chain[0] == 25
    content = essence(chain, named=False) if chain else loaded(payload)
    return named and not is_hit and object_id, content, grad and _tensor(grad, False), _tags(tags), description, rest


def essence(tree, named=True):
    """A reply, less what a node is free to choose: the ids of parts and of hits, strides, orders and tracebacks."""
    match tree:
        case [14, body]:
            return _tensor(body, named)
        case [13, [object_id, data, requires_grad, grad]]:
            return 13, object_id, essence(data, named=False), requires_grad, grad and _tensor(grad, False)
        case [16 | 46 as code, [_, *settings, tags, description, child]]:
            return code, settings, _tags(tags), description, essence(child, named=False)
        case [18, [_, child]]:
            return 18, essence(child, named=False)
        case [25, [_, *place, tags, description]]:
            return 25, place, _tags(tags), description
        case [26 | 57 as code, [_, object_id, node, tags, *rest]]:
            return code, object_id, node, _tags(tags), rest
        case [51, [data, targets, object_id, tags, *rest]]:
            return 51, essence(data, named=False), essence(targets, named=False), object_id, _tags(tags), rest
        case [21, [_, [58, [_, [1, actions], [22, [_, [1, state]]], *_]], include_state, name, tags, *_]]:
            return 21, [each[1][0] for each in actions], list(map(essence, state)), include_state, name, _tags(tags)
        case [41 | 42 | 69 as code, [name, text, attributes]]:
            assert '\n  File "node", line 1, in handle\n' in detailed(text)
            return code, name, attributes
        case [1, [[14 | 26 | 57, _], *_] as hits]:
            return sorted(map(essence, hits), key=repr)
    return tree


def _assert_same(got, want, random):
    if isinstance(want, torch.Tensor):
        assert got.requires_grad == want.requires_grad
        torch.testing.assert_close(
            got, got.new_tensor(got.tolist()).view(want.shape) if random else want, equal_nan=True
        )
    elif isinstance(want, list | tuple):
        assert isinstance(got, list | tuple), (got, want)
        for pair in zip(got, want, strict=True):
            _assert_same(*pair, random)
    else:
        assert (type(got), got) == (type(want), want)


def replay(name, connect):
    """`connect()` gives a new connection's client."""
    clients, ids, random = {}, {}, False
    recorded = frames(name)
    for request, response in zip(recorded[::2], recorded[1::2], strict=True):
        if request["conn"] not in clients:
            clients[request["conn"]] = connect()
        sent = unframed(request["payload"])
        frame = framed(_renamed(sent, ids)) if ids else request["payload"]
        got, want = unframed(clients[request["conn"]].exchange(frame)), unframed(response["payload"])
        if isinstance(want, list) and want[0] == 42:
            ids.update(zip(*(detailed(each[1][2])["ids_generated"] for each in (want, got)), strict=True))
        if sent[0] == 53 and detailed(sent[1][0]).startswith("list_"):
            assert _listed(got) == _listed(want)
            continue
        if sent[0] == 33:
            random = detailed(sent[1][0][1][0]) == "torch.rand"
        _assert_same(essence(got), essence(_renamed(want, ids)), random)


def _listed(tree):
    return re.findall(r"(\d+): ", detailed(tree))
