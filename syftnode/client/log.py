"""What `verbose=True` prints: one line for each message, with ids and shapes but no tensor's values."""

import logging

from syftnode.protocol.codes import Code
from syftnode.serde.registry import Tree

logger = logging.getLogger("syftnode.messages")


def enable() -> None:
    logger.setLevel(logging.INFO)
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())


def summary(tree: Tree) -> str:
    if not isinstance(tree, tuple | list):
        return "nothing" if tree is None else type(tree).__name__
    code, fields = tree
    name = Code(code).name.title().replace("_", "") if code in set(Code) else f"type {code}"
    match code:
        case Code.REF:
            return f"#{fields[0]}"
        case Code.TENSOR | Code.PARAMETER:
            return f"{name}({fields[0]}, {tuple(fields[1])})"
        case Code.OPERATION:
            operator, args, results = (*fields, None, None)[:3]
            arrow = f" -> {list(results)}" if results else ""
            return f"Operation {operator}({', '.join(map(summary, args or ()))}){arrow}"
        case Code.CALL | Code.REPLY | Code.OBJECT_MESSAGE:
            return f"{name} {fields[0]!r}: {summary(fields[1] if len(fields) > 1 else None)}"
        case Code.FORCE_DELETE | Code.OBJECT_REQUEST | Code.GET_SHAPE | Code.IS_NONE | Code.SEARCH | Code.FAILURE:
            return f"{name} {', '.join(map(repr, fields))}"
    return name
