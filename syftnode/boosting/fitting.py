"""A whole fit, as each site runs it: the rows, the bins, the rounds with their validation, and the test."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from syftnode.boosting import bins, exchange, scoring, targets
from syftnode.boosting.exchange import Sums, together
from syftnode.boosting.growing import Grower, Scored
from syftnode.boosting.objectives import derivatives
from syftnode.boosting.people import Census
from syftnode.boosting.rows import Chosen, choose
from syftnode.boosting.specs import MAX_ROWS, Outcome, Spec
from syftnode.crypto.secure_sum.lockstep import Signed
from syftnode.datasets.frames import Rows
from syftnode.privacy.coverage import Store
from syftnode.privacy.holds import Held
from syftnode.protocol.errors import AnalysisError
from syftnode.stats import specs as s
from syftnode.stats.guard import Guard
from syftnode.stats.table import SiteTable
from syftnode.training.metrics import higher_is_better

_FIGURE_DIGITS = 4  # Exact losses of many rounds would be as many equations in the rows' outcomes.
_COHORTS = {"train": "training", "validate": "validation", "test": "test"}


def _census(spec: Spec, site: str, min_cell: int, chosen: Mapping[str, Chosen]) -> Sums[tuple[Census, list[int]]]:
    """The largest of the sites' smallest groups holds for all. Also gives the tally of the training rows."""
    own = np.array([min_cell * (each == site) for each in spec.sites])
    cells, tallies = yield [own, np.array([each.tally for each in chosen.values()])]
    census = Census(int(tallies[0, 0]), int(tallies[0, 1]), int(cells.max()))
    for name, (_, people, *_) in zip(chosen, tallies, strict=True):
        if people < census.min_cell:
            few = "nobody" if census.min_cell == 1 else f"fewer than {census.min_cell} people"
            raise AnalysisError(f"the {_COHORTS[name]} cohort has {few} with a target, over all sites; widen it")
    if census.rows > MAX_ROWS:
        raise AnalysisError(f"trees may be grown on {MAX_ROWS:,} rows over all sites; take fewer with split()")
    return census, tallies[0].tolist()


class _Stopping:
    """As in XGBoost, it goes by the last metric. With no patience, the latest round counts as the best."""

    def __init__(self, spec: Spec) -> None:
        self._patience, self._name = spec.settings.early_stopping_rounds, ("loss", *spec.metrics)[-1]
        self._sign, self._best = 1 if higher_is_better(self._name) else -1, -math.inf
        self.best_round = 0

    def note(self, number: int, figures: Mapping[str, float]) -> bool:
        """Whether to stop after this round."""
        if self._patience is None:
            self.best_round = number
            return False
        if math.isnan(figure := self._sign * figures[self._name]):
            raise AnalysisError(
                f"{self._name!r} cannot be given for the validation rows, since a class has too few people there; "
                "validate on more people, or leave out metrics to stop by the loss"
            )
        if figure > self._best:
            self._best, self.best_round = figure, number
        return number - self.best_round >= self._patience


def _fit(spec: Spec, site: str, min_cell: int, guards: Mapping[str, Guard]) -> Sums[Outcome]:
    settings = spec.settings
    chosen = {name: choose(guards[name], spec) if name in guards else Chosen.nobody(spec) for name in spec.cohorts}
    census, tally = yield from _census(spec, site, min_cell, chosen)
    forest, truths, spread, thin = yield from targets.settle(spec, chosen, census)
    shares = census.shares(chosen["train"].people, len(truths["train"]))
    numeric = [own for own, each in zip(chosen["train"].inputs, spec.features, strict=True) if not each.levels]
    layout = bins.Layout.of(spec.features, (yield from bins.find_edges(numeric, shares, census, settings.max_bin)))
    cohorts = {
        name: Scored(layout.binned(each.inputs), np.repeat(np.array(forest.base)[:, None], len(each.targets), 1))
        for name, each in chosen.items()
    }
    del chosen, numeric
    grower, stopping = Grower(list(cohorts.values()), shares, layout, census, settings, spread), _Stopping(spec)

    def figures(name: str, scores: np.ndarray) -> Sums[dict[str, float]]:
        names = () if name == "train" else spec.metrics
        return scoring.figures(forest.objective, names, scores, truths[name], name in thin)

    def roots() -> Sums[np.ndarray]:
        (pooled,) = yield [grower.roots(*derivatives(forest.objective, cohorts["train"].scores, truths["train"]))]
        return pooled

    def shown(found: Mapping[str, float], prefix: str = "") -> dict[str, float]:
        return {prefix + name: census.shown(each, _FIGURE_DIGITS) for name, each in found.items()}

    history, tested, pooled = [], None, (yield from roots())
    for number in range(1, settings.n_estimators + 1):
        forest.trees += yield from grower.grow(pooled)
        # A round is scored in the step that adds up the next one's roots.
        scored = {name: figures(name, each.scores) for name, each in cohorts.items() if name != "test"}
        found = yield from together(scored | ({"roots": roots()} if number < settings.n_estimators else {}))
        history.append(shown(found["train"]) | shown(found.get("validate", {}), "val_"))
        is_over, pooled = stopping.note(number, found.get("validate", {})), found.get("roots", pooled)
        if spec.test and stopping.best_round == number:
            tested = cohorts["test"].scores.copy()
        if is_over:
            break
    del forest.trees[stopping.best_round * len(forest.base) :]
    test = {} if tested is None else shown((yield from figures("test", tested)))
    return Outcome(forest, tally, history, test, census.min_cell)


class Site:
    """One site's part in one run, under its disclosure rules."""

    def __init__(
        self,
        subject: bytes,
        rows: Rows,
        min_cell: int,
        waived: Collection[str] | None,
        secret: bytes,
        sign: Callable[[bytes], bytes],
    ) -> None:
        """The arguments are those of `stats.registry.start_site`."""
        spec, table = s.decode(subject, Spec, "the boosting job"), SiteTable(rows, secret)
        self._guards = {
            name: Guard(table, each.steps, min_cell, waived, sign)
            for name, each in spec.cohorts.items()
            if rows.site in each.sites
        }
        self.remember_in(Store())
        self._exchange = exchange.Site(spec, subject, rows.site, _fit(spec, rows.site, min_cell, self._guards), sign)
        self.advert = self._exchange.advert

    def remember_in(self, store: Store) -> None:
        for guard in self._guards.values():
            guard.remember_in(store)

    def answer(self, given: Any) -> tuple[Signed, bytes]:
        answer, reasons = self._exchange.answer(given), []
        for guard in self._guards.values():
            try:
                guard.raise_if_held()
            except Held as held:
                reasons += held.reasons
        if reasons:  # The steward sees those of all the cohorts at once.
            raise Held(list(dict.fromkeys(reasons)))
        return answer
