"""Which releases are asked for. A name must be a whole one that the node has known, in any letter case."""

import datetime
import json
import zoneinfo
from collections.abc import Collection
from typing import Any, NamedTuple

from syftnode.node.record.wording import study_titles
from syftnode.node.state import StateFolder, audit, users
from syftnode.node.state.users import GUEST, OWNER
from syftnode.protocol.errors import StateError
from syftnode.protocol.names import fold, listed

_YEARS = range(1000, 9000)


class Asked(NamedTuple):
    """As a person gave them."""

    user: str | None = None
    dataset: str | None = None
    study: str | None = None
    since: str | None = None
    until: str | None = None
    zone: str | None = None


class Choices(NamedTuple):
    users: list[str]
    datasets: list[str]
    studies: dict[str, str]  # each one's title, by its id


class Filters(NamedTuple):
    users: list[str]  # the spellings of one name, or none
    datasets: list[str]  # likewise
    study: str | None
    title: str | None
    since: datetime.date | None
    until: datetime.date | None
    zone: datetime.tzinfo

    def in_words(self) -> str:
        user, study = " or ".join(self.users), self.study and f"{self.title} (#{self.study})"
        given = {
            "user": user,
            "dataset": " or ".join(self.datasets),
            "study": study,
            "from": self.since,
            "to": self.until,
        }
        return "; ".join(f"{name} {value}" for name, value in given.items() if value) or "none"

    def _start_of(self, day: datetime.date) -> str:
        start = datetime.datetime.combine(day, datetime.time(), self.zone)
        return start.astimezone(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def condition(self) -> tuple[str, list[Any]]:
        """In SQL, with its parameters. A release of many steps is within the days if any of them could be."""
        goes_on = "EXISTS (SELECT 1 FROM releases AS step WHERE step.part_of = releases.number AND step.time >= ?4)"
        keys = [f"{json.dumps(name)}:" for name in self.datasets]  # whole ones, with their quotes
        terms = {
            "user_name IN (SELECT value FROM json_each(?1))": json.dumps(self.users) if self.users else None,
            "EXISTS (SELECT 1 FROM json_each(?2) WHERE instr(versions, value))": json.dumps(keys) if keys else None,
            "study = ?3": self.study,
            f"(time >= ?4 OR {goes_on})": self.since and self._start_of(self.since),
            "time < ?5": self.until and self._start_of(self.until + datetime.timedelta(days=1)),
        }
        return " AND ".join(["part_of IS NULL", *(term for term, value in terms.items() if value)]), [*terms.values()]


def choices(state: StateFolder) -> Choices:
    """All that has been invited, hosted or filed, with what has since been revoked or removed."""
    people = {OWNER.name, *(name for (name,) in state.rows("SELECT name FROM users WHERE NOT steward"))}
    if state.row(
        "SELECT 1 FROM releases INDEXED BY releases_listed WHERE part_of IS NULL AND user_name = ?", GUEST.name
    ):
        people.add(GUEST.name)
    datasets = {each["details"]["dataset"] for each in audit.landmarks(state, None) if each["action"] == "add dataset"}
    datasets.update(name for (name,) in state.rows("SELECT name FROM datasets"))
    return Choices(sorted(people, key=fold), sorted(datasets, key=fold), study_titles(state))


def _unknown(noun: str, given: str, known: Collection[str]) -> StateError:
    others = f"choose one of {listed(known)}" if known else "it has none, so leave that filter out"
    return StateError(f"this node's record knows no {noun} {given[:80]!r}; {others}")


def _spellings(state: StateFolder, given: str | None, known: Collection[str]) -> list[str]:
    """A revoked name may have been invited again in another spelling. Two people who are both invited stay apart."""
    if given is None:
        return []
    invited = users.find(state, given)
    if found := users.spellings(state, invited.name if invited else given, known):
        return found
    if invited and invited.is_steward:
        raise StateError(f"{invited.name!r} is a steward, who decides and receives no release; name a user")
    raise _unknown("user", given, known)


def _datasets(state: StateFolder, given: str | None, known: Collection[str]) -> list[str]:
    """A removed dataset may have come back in another spelling. Two that are both hosted stay apart."""
    if given is None:
        return []
    found = [name for name in known if fold(name) == fold(given)]
    if not found:
        raise _unknown("dataset", given, known)
    hosted = [name for (name,) in state.rows("SELECT name FROM datasets") if name in found]
    if len(hosted) < 2:
        return found
    if given not in hosted:
        raise StateError(f"{given[:80]!r} could be the dataset {' or '.join(map(repr, hosted))}; spell it as one is")
    return [name for name in found if name == given or name not in hosted]


def _study(given: str | None, titles: dict[str, str]) -> str | None:
    if given is None:
        return None
    if (key := fold(given).removeprefix("#")) in titles:
        return key
    found = [study for study, title in titles.items() if fold(title) == fold(given)]
    if len(found) > 1:
        raise StateError(f"{len(found)} studies are called {given[:80]!r}; give one's id: {listed(found)}")
    if not found:
        raise _unknown("study", given, [f"{title[:60]!r} ({study})" for study, title in titles.items()])
    return found[0]


def _day(given: str | None) -> datetime.date | None:
    try:
        day = None if given is None else datetime.date.fromisoformat(given.strip())
        if day is None or day.year in _YEARS:
            return day
    except ValueError:
        pass
    raise StateError(f"{str(given)[:40]!r} is not a day; give its year, month and day, such as 2027-01-31")


def _zone(given: str | None) -> datetime.tzinfo:
    if given is None or given.upper() == "UTC":
        return datetime.UTC
    try:
        return zoneinfo.ZoneInfo(given)
    except (LookupError, ValueError, OSError):
        raise StateError(f"the node knows no time zone {given[:40]!r}; give one such as Europe/Oslo, or UTC") from None


def resolve(state: StateFolder, asked: Asked, known: Choices) -> Filters:
    since, until, study = _day(asked.since), _day(asked.until), _study(asked.study, known.studies)
    if since and until and since > until:
        raise StateError(f"the first day, {since}, is after the last, {until}; swap them")
    names = _spellings(state, asked.user, known.users), _datasets(state, asked.dataset, known.datasets)
    return Filters(*names, study, known.studies.get(study or ""), since, until, _zone(asked.zone))
