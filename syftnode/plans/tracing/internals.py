"""What tracing needs of torch's private compiler APIs. It is apart from `ops.internals` because a node imports that."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
import torch.export._trace
import torch.fx.config
from torch._export.utils import _compiling_state_context
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv

__all__ = ["FakeTensor", "GuardOnDataDependentSymNode"]

SET_GRAD = "wrap_with_set_grad_enabled"

assume: Any = torch._check
python_assert: Any = torch._assert
assert_later: Any = torch._assert_async
all_valid: Any = torch._is_all_true
pack_sequences: Any = torch._pack_padded_sequence
encoder_layer: Any = torch.ops.aten._transformer_encoder_layer_fwd.default


def expression(value: Any) -> Any:
    """A size or number in a trace, as sympy has it."""
    return value.node.expr if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) else sympy.S(value)


def assumptions(size: torch.SymInt) -> list[Any]:
    """Every assumption about sizes in the trace that made this size, except that each is at least 2."""
    environment = size.node.shape_env
    return [environment.replace(guard.expr) for guard in environment.guards]


def custom_backward(node: Any) -> str | None:
    """The name of the autograd.Function that made this node of a backward graph, if one did."""
    return node._forward_cls.__name__ if hasattr(node, "_forward_cls") else None


def module_tables(module: torch.nn.Module) -> list[dict[str, Any]]:
    """Where a module keeps its buffers, its parameters and its other attributes."""
    tables: list[Any] = [module._buffers, module._parameters, vars(module)]
    return tables if all(isinstance(table, dict) for table in tables) else []


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def script_operator(node: Any) -> tuple[Any, list[Any]]:
    """The overload that a TorchScript node calls, and its schema's arguments."""
    schema = torch._C.parse_schema(node.schema())
    packet = getattr(torch.ops.aten, schema.name.removeprefix("aten::"))
    return getattr(packet, schema.overload_name or "default"), schema.arguments


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """A trace that fails logs and prints its partial graph. Many are expected to fail, and the error says why."""
    loggers = [logging.getLogger(name) for name in ("torch.fx.experimental.symbolic_shapes", FakeTensor.__module__)]
    with contextlib.ExitStack() as stack:
        for logger in loggers:
            stack.callback(setattr, logger, "disabled", logger.disabled)
            logger.disabled = True
        vars(torch.export._trace)["print"] = lambda *_, **__: None
        stack.callback(vars(torch.export._trace).pop, "print")
        yield


@contextlib.contextmanager
def briskly() -> Iterator[None]:
    """Without a stack trace for each node of a graph, or Python source for each graph. Nothing here reads either."""
    before, torch.fx.config.do_not_emit_stack_traces = torch.fx.config.do_not_emit_stack_traces, True
    try:
        with _use_lazy_graph_module(True):
            yield
    finally:
        torch.fx.config.do_not_emit_stack_traces = before


@contextlib.contextmanager
def without_values() -> Iterator[None]:
    """New tensors have no values, and code that asks is told that it is being traced."""
    with _compiling_state_context(), FakeTensorMode(shape_env=ShapeEnv()):
        yield
