"""The remembered sets, against plain linear algebra; and suppression and blurring, by their properties."""

import numpy as np
import pytest

from syftnode.privacy import disclosure
from syftnode.privacy.coverage import Register, Span, Store
from syftnode.protocol.errors import VersionError


def span_of(entries, names, people=None):
    return Span(Register(Store(entries), ["x"], lambda _: np.asarray(names, np.uint64), people), "sets")


def keep(span):
    span.register.store.entries.update(span.register.store.changes)


@pytest.mark.parametrize("seed", range(8))
def test_a_set_is_refused_exactly_when_it_is_near_another_or_isolates_a_row(seed):
    draw, entries, kept, refused = np.random.default_rng(seed), {}, [], 0
    for _ in range(90):
        chosen = draw.random(70) < draw.uniform(0.1, 0.9)
        if kept and draw.random() < 0.3:
            chosen = kept[draw.integers(len(kept))] ^ (draw.random(70) < 0.04)
        order = draw.permutation(70)  # as in a version with its rows in another order
        span, matrix = span_of(entries, order + 1), np.array([*kept, chosen], float).T
        leverage = np.diag(matrix @ np.linalg.pinv(matrix, 1e-9)).max()
        is_near = any(0 < (each ^ chosen).sum() < 5 for each in kept)
        offence = span.add([chosen[order]], 5)
        assert bool(offence) == (is_near or leverage > 0.95) or abs(leverage - 0.95) < 1e-4
        keep(span)
        kept, refused = kept + [chosen] * (not offence), refused + bool(offence)
    assert min(len(kept), refused) > 20


def test_nothing_of_a_refused_batch_is_remembered_and_a_protected_cell_stays_hidden():
    rows, span = np.arange(60), span_of({}, np.arange(1, 61))
    span.protect([rows < 2])
    assert span.add([rows < 30, (rows >= 2) & (rows < 15), (rows >= 15) & (rows < 30)], 5).place == 2
    assert span.add([rows < 31, (rows >= 15) & (rows < 31)], 5) is None


def test_entries_of_a_later_release_are_refused():
    store = Store()
    store.put("a/rows", {"format": 2})
    with pytest.raises(VersionError):
        span_of(store.changes, [1])


@pytest.mark.parametrize("seed", range(40))
def test_no_line_gives_away_its_hidden_cells(seed):
    draw = np.random.default_rng(seed)
    sizes = np.pad(draw.geometric(0.08, draw.integers(2, 6, 2)) - 1, (0, 1))
    sizes[-1] = sizes.sum(0)
    sizes[:, -1] = sizes.sum(1)
    small = (sizes > 0) & (sizes < 5)
    hidden = disclosure.complete_suppression(small, sizes, 5)
    assert (hidden[small].all(), hidden[-1, -1], hidden.any()) == (True, False, small.any())
    for line, counts in (*zip(hidden, sizes, strict=True), *zip(hidden.T, sizes.T, strict=True)):
        assert not line.any() or (line.sum() > 1 and (counts[line].sum() >= 5 or line[-1]))


@pytest.mark.parametrize("rows_each", [1, 4])
def test_each_block_has_enough_people_and_hides_an_outlier(rows_each):
    people = np.arange(203 * rows_each) // rows_each
    values = np.append(np.random.default_rng(0).normal(size=203)[people][:-1], 1e9)
    for offset in range(5):
        blocks, sizes, step = disclosure.blurred(values, people if rows_each > 1 else None, 5, offset)
        owners = np.split(people[np.argsort(values)], sizes.cumsum()[:-1])
        assert (min(len(set(each)) for each in owners), sizes.sum(), len(set(owners[0]))) == (
            5,
            len(values),
            5 + offset,
        )
        np.testing.assert_allclose(blocks / step, np.rint(blocks / step))
        assert blocks.max() < 4
