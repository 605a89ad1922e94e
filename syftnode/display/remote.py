"""Nodes and what stays on them. Only the two listings ask the node anything, as their text forms do."""

from syftnode.client.base import BaseWorker, Requests
from syftnode.client.datasets import Dataset, Datasets
from syftnode.display.markup import AMBER, GREEN, GREY, RED, Html, badge, badges, card, facts, note, table
from syftnode.plans.printing import tensor_type
from syftnode.tensors.joint.requests import JointRequest
from syftnode.tensors.pointer.handle import Pointer
from syftnode.tensors.pointer.requests import WAITING, Request
from syftnode.tensors.pointer.tensor import PointerTensor, PrivateTensor

_COLOURS = {
    **dict.fromkeys(("open", "public", "done", "active"), GREEN),
    **dict.fromkeys(("reconnecting", "private", *WAITING), AMBER),
    **dict.fromkeys(("closed", "denied", "failed"), RED),
}


def _status_badge(word: str) -> Html:
    return badge(word, _COLOURS.get(word, GREY))


def pointer_facts(pointer: Pointer) -> dict[str, object]:
    return {
        "Node": pointer.location.id,
        "Tags": badges(sorted(pointer.tags)),
        "Description": pointer.description,
        "Published by": pointer.publisher,
    }


def node(worker: BaseWorker) -> Html:
    user = getattr(worker, "user", None)
    known = {"You are": user, "Identity": worker.identity} if user else {"Runs": "in this process"}
    hint = note("See .datasets, .requests and .search(tag).")
    return card("Node", worker.id, _status_badge(worker.channel.condition), facts(known), hint)


def pointer(tensor: PointerTensor) -> Html:
    private = isinstance(tensor, PrivateTensor)
    known = {
        **pointer_facts(tensor),
        "Points to": None if tensor.child is None else repr(tensor.child),
        "Gradients": "tracked" if tensor.requires_grad else None,
    }
    hint = '.request("why") asks the owner for its values.' if private else ".get() fetches a copy."
    title = tensor_type(tensor.dtype, tensor.shape)
    return card("Pointer to", title, _status_badge("private") if private else None, facts(known), note(hint))


def dataset(rows: Dataset) -> Html:
    data, targets = rows.data, rows.targets
    known = {
        "Node": rows.location.id,
        "Description": rows.description,
        "Data": tensor_type(data.dtype, data.shape),
        "Targets": None if targets is None else tensor_type(targets.dtype, targets.shape),
        "Columns": badges(rows.columns),
        "Classes": badges(rows.classes),
        "Tags": badges(sorted(rows.tags)),
        "Mock": None if rows.mock is None else f"{len(rows.mock):,} public rows, in .mock",
    }
    return card("Dataset", rows.name, _status_badge("private" if rows.private else "public"), facts(known))


def datasets(named: Datasets) -> Html:
    names = list(iter(named))  # `list` alone would ask twice, the first time for the length.
    hint = "Open one by its name, as .datasets[name]." if names else "The owner adds one with `syftnode data add`."
    return card("Datasets", len(names), None, facts({"Names": badges(names)}), note(hint))


def request(filed: Request) -> Html:
    state = filed.last_seen
    known = {"Node": filed.location.id, "Reason": filed.reason, "Filed": filed.filed, "Owner's note": state.note}
    hint = note("This is its status when last seen. .status asks again, and .result() waits for the values.")
    return card("Request", filed.id, _status_badge(state.status), facts(known), hint)


def joint_request(filed: JointRequest) -> Html:
    hint = note("Each owner must approve. .statuses asks them all, and .result() waits for the values.")
    return card("Joint request", filed.id, None, facts({"Nodes": badges([each.id for each in filed.nodes])}), hint)


def requests(filed: Requests) -> Html:
    rows = [(state.id, _status_badge(state.status), state.filed, state.reason) for state in filed.states()]
    body = table(("Id", "Status", "Filed", "Reason"), rows) if rows else note('File one with pointer.request("why").')
    return card("Requests", len(rows), None, body)
