"""How the code that applies the disclosure rules says that only a steward can allow a release."""

from collections.abc import Sequence

from syftnode.protocol.errors import HeldError


class Held(HeldError):
    """Its reasons depend on the rows. They stay on a node, and only a VirtualWorker's user sees them."""

    def __init__(self, reasons: Sequence[str]) -> None:
        super().__init__(f"a node would hold this analysis for its steward. {' '.join(reasons)}")
        self.reasons = list(reasons)
