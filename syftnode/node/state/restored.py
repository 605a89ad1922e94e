"""Private datasets that came from a back-up wait, unserved, until their owner has confirmed their rules.

The setting `unconfirmed` lists their files, so a dataset that the owner has since added anew does not wait.
"""

import json
from collections.abc import Collection

from syftnode.node.state import audit
from syftnode.node.state.datasets import Hosted, hosted
from syftnode.node.state.folder import StateFolder
from syftnode.node.state.users import OWNER
from syftnode.protocol.errors import StateError

_SETTING = "unconfirmed"


def _unconfirmed(state: StateFolder) -> set[str]:
    return set(json.loads(state.setting(_SETTING) or "[]"))


def hold_private(state: StateFolder) -> None:
    state.set(_SETTING, json.dumps([each.file for each in hosted(state).values() if not each.public]))


def waiting(state: StateFolder) -> dict[str, Hosted]:
    files = _unconfirmed(state)
    return {name: each for name, each in hosted(state).items() if each.file in files} if files else {}


def served(state: StateFolder, user: str) -> dict[str, Hosted]:
    """The datasets that this user may see, and that their jobs may read."""
    files = _unconfirmed(state)
    return {name: each for name, each in hosted(state).items() if each.file not in files and each.policy.admits(user)}


def refuse_waiting(state: StateFolder, names: Collection[str], user: str = OWNER.name) -> None:
    for name, dataset in waiting(state).items():
        if name in names and dataset.policy.admits(user):
            raise StateError(
                f"the dataset {name!r} was restored from a back-up, and is not served until its owner has checked "
                "its rules with `syftnode data confirm`"
            )


def confirm(state: StateFolder, names: Collection[str]) -> None:
    with state.transaction():
        held = waiting(state)
        for name in dict.fromkeys(names):
            if name not in held:
                raise StateError(f"no dataset called {name!r} awaits confirmation; `syftnode data confirm` lists them")
            audit.record(state, OWNER.name, "confirm dataset", dataset=name, **held.pop(name).policy._asdict())
        state.set(_SETTING, json.dumps([each.file for each in held.values()]))
