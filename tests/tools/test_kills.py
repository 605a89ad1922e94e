import pytest

from syftnode.node.state import StateFolder
from tools.evidence import kills

LONG = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.mark.parametrize(("count", "trains"), [(1, False), pytest.param(10, True, marks=LONG)])
def test_nothing_acknowledged_is_lost_to_a_kill_and_a_loss_would_show(tmp_path, monkeypatch, count, trains):
    checked, check = [], kills.check
    monkeypatch.setattr(kills, "check", lambda path, users: (checked.append((path, users)), check(path, users)))
    figures = kills.survive(tmp_path, count, kinds=[kills.Requester, kills.Spender, *[kills.Trainer] * trains])
    assert min(figures["approvals"], figures["queries answered"]) > count
    path, users = checked[-1]
    state = StateFolder(path)
    named = {file for (file,) in state.rows("SELECT file FROM named_files") if file}
    assert {each.name for each in state.files.iterdir()} == named

    for damage, complaint in (  # Each is looked for before the one above it.
        *[("UPDATE requests SET rounds_used = 0", "a round was not counted")] * trains,
        ("INSERT INTO charges SELECT * FROM charges WHERE epsilon = 1", "charged twice"),
        ("DELETE FROM charges WHERE epsilon = 1", "the log disagrees"),
        ("UPDATE requests SET status = 'pending'", "an approval was lost"),
    ):
        state.rows(damage)
        with pytest.raises(AssertionError, match=complaint):
            check(path, users)
