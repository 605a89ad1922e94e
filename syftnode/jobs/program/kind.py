"""A recorded program, as the node sees it."""

from syftnode.jobs.kind import Caution, Kind, Review

UNMEASURED = Caution(
    "serious",
    "This program is too large for the node to measure how many people its result depends on. If it hides one "
    "person's values in a sum, nothing will hold it back.",
)

PROGRAM = Kind("program", Review, "syftnode.jobs.program.tasks", label="result", no_preview=None)
