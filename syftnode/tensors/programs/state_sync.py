"""Keeps a node's copy of a plan consistent with the client's PointerPlan.

The node's copy refers to the state's tensors, so it sees updates in place. It does not see a change of mode, or a
tensor that replaces another, as with `weight.data = ...`. The client sends those changes before a search or a publish.
"""

import threading
import weakref
from typing import Any

from syftnode.protocol.errors import PlanError
from syftnode.tensors.pointer.handle import Location, Pointer
from syftnode.tensors.programs.messages import SetPlanState

# For each PointerPlan, the state that was last sent to its node.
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
    """Record that the node has the plan's current state, and return the message that sets that state."""
    message = _current_state(plan)
    with _LOCK:
        _LAST_SENT[plan] = message
    return message


def refresh(location: Location) -> None:
    """Send the node any changes to this connection's plans. Invalid states are skipped: calling the plan raises."""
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
