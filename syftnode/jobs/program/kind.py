"""A recorded program, as the node sees it."""

from syftnode.jobs.kind import Kind, Review

PROGRAM = Kind("program", Review, "syftnode.jobs.program.tasks", label="result", no_preview=None)
