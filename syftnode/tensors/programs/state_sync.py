"""Keeps a node's copy of a plan in step with its pointer.

The copy refers to the tensors of the state, so it has their updates in place. It does not hear of a tensor that takes
another's place, as with `weight.data = ...`, or of a change of mode. So it is told of those before others look at it.
"""

import threading
import weakref
from typing import Any

from syftnode.protocol.errors import PlanError
from syftnode.tensors.pointer.handle import Location, Pointer
from syftnode.tensors.programs.messages import SetPlanState

# For each pointer to a plan, its state as the node last heard of it.
_LAST_SENT: weakref.WeakKeyDictionary[Any, SetPlanState] = weakref.WeakKeyDictionary()
_LOCK = threading.Lock()


def is_on(tensor: Any, location: Location) -> bool:
    return isinstance(tensor, Pointer) and tensor.location is location


def _current_state(plan: Any) -> SetPlanState:
    state = plan.state_tensors()
    if not all(is_on(tensor, plan.location) for tensor in state):
        raise PlanError(f"a part of this plan's state has left node {plan.location.id!r}; send it there again")
    return SetPlanState(plan.id_at_location, tuple(tensor.id_at_location for tensor in state), plan.training)


def mark_sent(plan: Any) -> SetPlanState:
    """Take it that the node knows the plan's present state. Returns the message that would tell it."""
    message = _current_state(plan)
    with _LOCK:
        _LAST_SENT[plan] = message
    return message


def refresh(location: Location) -> None:
    """Tell the node of changes to this connection's plans. A state that is not valid is for its own plan to report."""
    with _LOCK:
        plans = [(plan, sent) for plan, sent in _LAST_SENT.items() if plan.location is location]
    for plan, sent in plans:
        try:
            current = _current_state(plan)
        except PlanError:
            continue
        if current != sent:
            location.channel.submit([current])
            mark_sent(plan)
