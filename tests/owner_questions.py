"""Every question of the owner's endpoint, under one name."""

from types import SimpleNamespace

from syftnode.node.console import handlers, questions
from syftnode.serde.registry import SIMPLIFIERS

om = SimpleNamespace(
    CODES=handlers.CODES,
    **{kind.__name__: kind for kind in SIMPLIFIERS if kind.__module__.startswith(questions.__name__)},
)
