"""/metrics, in Prometheus's text format. It has counts and sizes, and no token, reason or value of any dataset."""

from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from syftnode.jobs.registry import KINDS
from syftnode.node.state import StateFolder, budgets, jobs, peers, users

PATH = "/metrics"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Each has a series even at zero, so that an alert on one has something to watch from the start.
_REFUSALS = ("400", "401", "403", "429", "503")


def _family(name: str, meaning: str, values: Mapping[Any, float | None] | float | None, label: str = "") -> Metric:
    """One number, or one for each value of a label. A name that ends in _total is a counter's."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"syftnode_{name}", meaning, labels=[label] if label else [])
    for key, value in values.items() if isinstance(values, Mapping) else [("", values)]:
        if value is not None:
            family.add_metric([key] if label else [], value)
    return family


class _Reading(list[Metric], Collector):
    def collect(self) -> list[Metric]:
        return self


def _live(activity: dict[str, Any]) -> Iterator[Metric]:
    connected = Counter(each["user"] for each in activity["connections"] if not each["on_lease"])
    leased = Counter(each["user"] for each in activity["connections"] if each["on_lease"])
    workers = {each["user"]: each["memory"] for each in activity["workers"]}
    refusals = dict.fromkeys(_REFUSALS, 0) | activity["refusals"]
    yield _family("info", "The node's release.", {version("syftnode"): 1}, "version")
    yield _family("start_time_seconds", "When the node started.", activity["started"])
    yield _family("connections", "Clients that are connected.", connected, "user")
    yield _family("leases", "Clients that have vanished, and whose objects are being kept.", leased, "user")
    yield _family("memory_bytes", "The node process's own memory.", activity["memory"])
    yield _family("worker_memory_bytes", "The memory that a user's worker holds.", workers, "user")
    yield _family("worker_quota_bytes", "The memory that each worker may hold.", activity["quota"])
    yield _family("refusals_total", "Connections and pages that were refused.", refusals, "status")


def _stored(state: StateFolder) -> Iterator[Metric]:
    rows = state.rows(f"SELECT kind, status FROM requests WHERE {jobs.listed_kinds()}")
    filed = Counter((bool(KINDS[kind].steps), status) for kind, status in rows)
    for name, is_job, meaning in (("requests", False, "Requests"), ("jobs", True, "Analyses and other jobs")):
        counts = {status: count for (job, status), count in filed.items() if job == is_job}
        yield _family(name, f"{meaning}, by status.", dict.fromkeys(jobs.STATUSES, 0) | counts, "status")
    yield _family("rounds_total", "Rounds that jobs have run.", state.rows("SELECT count(*) FROM rounds")[0][0])
    hosted = budgets.datasets_listed(state)
    for name, fact, meaning in (
        ("budget_epsilon", "epsilon", "A dataset's whole budget of epsilon."),
        ("budget_epsilon_left", "epsilon_left", "The epsilon that is left of it."),
        ("budget_delta", "delta", "A dataset's whole budget of delta."),
        ("budget_delta_left", "delta_left", "The delta that releases still share."),
        ("budget_paused", "paused", "1 while training on a budget is paused."),
    ):
        values = {each["name"]: float(each[fact]) for each in hosted if each["epsilon"] is not None}
        yield _family(name, meaning, values, "dataset")
    yield _family("datasets", "Hosted datasets.", len(hosted))
    yield _family("users", "Invited users.", len(users.invited(state)))
    yield _family("peers", "Nodes that this one may dial.", len(peers.listed(state)))


def text(state: StateFolder, activity: dict[str, Any]) -> bytes:
    """`activity` is what `Activity.now` gave. This reads the state folder, so keep it off the event loop."""
    return generate_latest(_Reading([*_live(activity), *_stored(state)]))
