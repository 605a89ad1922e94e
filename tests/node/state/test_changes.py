import asyncio
import sys

import pytest

from syftnode.node.state import StateFolder, changes


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a node only looks periodically")
async def test_a_change_is_announced_and_a_reading_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "_LOOK_SECONDS", 3600)
    node, owner = StateFolder(tmp_path / "state", create=True), StateFolder(tmp_path / "state")
    watch = changes.Changes()
    with watch.listening(node.path):
        change = watch.next()
        with owner.transaction():
            owner.setting("id")
        await asyncio.sleep(0.05)
        assert not change.is_set()
        owner.set("id", "new")
        await asyncio.wait_for(change.wait(), 10)
        assert not watch.next().is_set()
