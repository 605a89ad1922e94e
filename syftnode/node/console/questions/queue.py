"""Lists of requests and of jobs."""

from typing import Any, NamedTuple

from syftnode.node.console import listings
from syftnode.node.console.handlers import Caller, handler

# These keep an answer within a frame.
_ROWS = 2000
_JOBS = 100


class ListFiled(NamedTuple):
    statuses: tuple[str, ...]  # none stands for all
    limit: int
    study: str | None = None  # only its analyses and amendments


class ListStudies(NamedTuple):
    limit: int


class ListCurves(NamedTuple):
    limit: int


@handler(for_stewards=True)
def filed(caller: Caller, asked: ListFiled) -> list[dict[str, Any]]:
    return listings.filed(caller.state, asked.statuses, min(asked.limit, _ROWS), asked.study)


@handler(for_stewards=True)
def studies(caller: Caller, asked: ListStudies) -> list[dict[str, Any]]:
    return listings.studies(caller.state, min(asked.limit, _ROWS))


@handler(for_stewards=True)
def curves(caller: Caller, asked: ListCurves) -> list[dict[str, Any]]:
    return listings.jobs_with_curves(caller.state, min(asked.limit, _JOBS))
