"""Programs that are sent as data, and the ways to run them: plans, protocols and promises."""

from syftnode.tensors.programs.plan import Plan, PointerPlan, func2plan
from syftnode.tensors.programs.promise import Promise
from syftnode.tensors.programs.protocol import PointerProtocol, Protocol

__all__ = ["Plan", "PointerPlan", "PointerProtocol", "Promise", "Protocol", "func2plan"]
