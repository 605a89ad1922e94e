import pytest

import syftnode as sy
from syftnode.node.record import checking
from syftnode.node.state import StateFolder, audit

ENTRIES = 2500  # more than are read at once


@pytest.fixture
def state(tmp_path):
    state = StateFolder(tmp_path / "state", create=True)
    with state.transaction():
        for number in range(1, ENTRIES + 1):
            audit.record(state, "ada" if number % 2 else "Bea", "file request", reason=f"Straße {number:04}%")
    return state


def test_a_search_needs_every_word_in_any_case_and_pages_backwards(state):
    def numbers(words, before=None, limit=3):
        return [entry["number"] for entry in audit.search(state, words, before, limit)]

    assert numbers("") == [2500, 2499, 2498]
    assert numbers("bea STRASSE", before=2496) == [2494, 2492, 2490]
    assert numbers("0007%") == [7]
    assert numbers("bea 0007%") == numbers("_") == numbers("", before=1) == numbers("", limit=0) == []
    assert numbers("ada", limit=ENTRIES) == list(range(ENTRIES - 1, 0, -2))


@pytest.mark.parametrize("damage", ["UPDATE audit SET actor = 'x' WHERE", "DELETE FROM audit WHERE"])
def test_a_check_gives_the_last_hash_or_finds_the_damage(state, damage):
    assert checking.check(state).head == (ENTRIES, audit.entries(state)[-1]["hash"])
    with state.transaction() as db:
        db.execute("DROP TRIGGER audit_keeps_rows")
        db.execute("DROP TRIGGER audit_keeps_text")
        db.execute(f"{damage} number = 1001")
    with pytest.raises(sy.StateError, match=r"just before entry 100[12]"):
        checking.check(state)
