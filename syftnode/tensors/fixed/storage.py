"""The storage that a fixed-precision tensor shares with its views: the integers and their current scale."""

from dataclasses import dataclass

from syftnode.serde.memory import is_dense
from syftnode.tensors.fixed import integers as z
from syftnode.tensors.fixed import scales
from syftnode.tensors.fixed.encoding import Precision
from syftnode.tensors.fixed.integers import Integers
from syftnode.tensors.fixed.scales import Real


def _covers(part: Integers, whole: Integers) -> bool:
    return part.numel() == whole.numel() and is_dense(part.shape, part.stride())


@dataclass(eq=False)
class ScaledStorage:
    integers: Integers
    scale: int

    def write(self, part: Integers, values: Real, precision: Precision) -> None:
        """Write floats to a view of the integers. If they do not fit, nothing has changed."""
        whole = self.integers
        if not all(stride or size == 1 for size, stride in zip(whole.shape, whole.stride(), strict=True)):
            values = values.at(self.scale)  # Its elements overlap, so they cannot all be written.
        elif values.scale != self.scale and not _covers(part, whole):
            rest, values = scales.common([Real(whole, self.scale), values], precision)
            if rest.scale != self.scale:
                whole.copy_(rest.integers)
                self.scale = rest.scale
        part.copy_(z.constant(whole, values.integers))
        self.scale = values.scale
