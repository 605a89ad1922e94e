"""Programs as data: a checked list of Operations, with its interpreter, its wire format and its printed form.

`tracing` makes one from Python code. It is imported only when a plan is built, so a node never loads torch's compiler.
"""

from syftnode.plans.parts import Input, Route, Slot
from syftnode.plans.program import Program

__all__ = ["Input", "Program", "Route", "Slot"]
