"""Privacy budgets. A charge is stored for good before anything that it pays for is computed.

Charges go by the data's digest, so removing a dataset and adding the same rows again does not refill its budget.
"""

from typing import Any

from syftnode.node.state import audit
from syftnode.node.state.datasets import Hosted, hosted
from syftnode.node.state.folder import State
from syftnode.node.state.users import User
from syftnode.protocol.errors import BudgetError, ObjectNotFoundError
from syftnode.training.privacy import accounting
from syftnode.training.privacy.accounting import Cost


def _total(dataset: Hosted) -> Cost:
    if dataset.policy.epsilon is None:
        raise BudgetError(
            f"the dataset {dataset.name!r} has no privacy budget; use request(), or ask its owner to give it --epsilon"
        )
    return Cost(dataset.policy.epsilon, dataset.policy.delta)


def _charges(state: State, dataset: Hosted) -> list[Cost]:
    return [Cost(*row) for row in state.rows("SELECT epsilon, delta FROM charges WHERE digest = ?", dataset.digest)]


def remaining(state: State, dataset: Hosted) -> Cost | None:
    return None if dataset.policy.epsilon is None else accounting.remaining(_total(dataset), _charges(state, dataset))


def datasets_listed(state: State) -> list[dict[str, Any]]:
    """What the owner is shown of each dataset, with what is left of its budget."""
    return [
        {
            "name": dataset.name,
            "public": dataset.public,
            "rows": dataset.about["tensors"]["data"]["shape"][0],
            "shape": dataset.about["tensors"]["data"]["shape"],
            "mock": bool(dataset.mock_file),
            **{fact: dataset.about[fact] for fact in ("columns", "classes", "tags")},
            "epsilon": dataset.policy.epsilon,
            "epsilon_left": (left := remaining(state, dataset)) and left.epsilon,
            "delta": left and dataset.policy.delta,
            "delta_left": left and left.delta,
            "paused": dataset.policy.paused,
            "require": list(dataset.policy.require),
            "description": dataset.about["description"] or "",
        }
        for dataset in hosted(state).values()
    ]


def check(state: State, dataset: Hosted, cost: Cost) -> None:
    accounting.check_affordable(_total(dataset), _charges(state, dataset), cost)


def charge(state: State, user: User, dataset: Hosted, cost: Cost, purpose: str) -> None:
    with state.transaction() as db:
        current = hosted(state).get(dataset.name)
        if current is None or current.file != dataset.file:
            raise ObjectNotFoundError(f"the dataset {dataset.name!r} has changed or gone; open it again")
        check(state, current, cost)
        db.execute("INSERT INTO charges VALUES (?, ?, ?)", (dataset.digest, cost.epsilon, cost.delta))
        audit.record(
            state, user.name, "spend budget", dataset=dataset.name, epsilon=cost.epsilon, delta=cost.delta, on=purpose
        )
