"""This package's uses of private torch APIs."""

from syftnode.ops.internals import TorchDispatchMode


class UncompiledMode(TorchDispatchMode):
    """A mode that does not load torch's compiler at its first operator, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False
