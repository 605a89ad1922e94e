"""Real nodes that host tables, and one study that their owners have approved."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import syftnode as sy
from syftnode.node.approvals import decisions
from syftnode.node.state import StateFolder, jobs
from syftnode.node.state.users import OWNER


@contextlib.contextmanager
def approved_study(sources, min_cell=5):
    """`sources` has each site's file or DataFrame, which it hosts as "t". Also counts what owners were asked."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, started = Path(name), []
        for site, source in sources.items():
            if not isinstance(source, Path):
                source.to_parquet(file := folder / "t.parquet", index=False)
            add = ["data", "add", "t", source if isinstance(source, Path) else file, "--state", folder / site]
            subprocess.run([sys.executable, "-m", "syftnode", *add], check=True, stdout=subprocess.DEVNULL)
            started.append(
                stack.enter_context(sy.launch_node("--id", site, "--state", folder / site, stderr=subprocess.DEVNULL))
            )
        nodes = [stack.enter_context(sy.connect(each.link)) for each in started]
        states = [stack.enter_context(contextlib.closing(StateFolder(folder / site))) for site in sources]
        study = sy.Study(nodes, "A benchmark", min_cell=min_cell)
        for state in states:
            decisions.approve(state, study.id)

        def asked():
            """The most requests that one owner has decided, or has yet to."""
            return max(len(jobs.select(state, "ifnull(decided_by, ?1) = ?1", OWNER.name)) for state in states)

        yield study.table("t", approval_timeout=0), asked
