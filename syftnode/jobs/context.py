"""What a kind's tasks are given in a job process. `Context.rows` is the one place where private rows are opened.

A kind's `tasks` module has these functions, each of which takes a Context:

    review    -> its Review. It has the job's file and the datasets' shapes, and no rows.
    listing   -> the whole program as lines of text, if a review may abridge it. It has no rows either.
    run       -> for a kind with no steps, the bytes of each of the review's outputs
    preview   -> the result as lines of text for the owner, unless the kind has `no_preview`
    measure   -> for a kind that has a preview, the warnings that come of running it. Any one holds its result.
    serve     -> for a kind with steps, a function from a step's name and input to its answer
"""

import socket
from collections.abc import Mapping, Sequence
from typing import IO, Any, TypeVar

import msgspec

from syftnode.datasets.parts import Parts, StoredParts
from syftnode.jobs.kind import Review
from syftnode.jobs.messages import Fetch, Keep, Measures, Sign, Standing, Task, report
from syftnode.privacy.secure_sum import Keys
from syftnode.process import ipc
from syftnode.process.devices import Device
from syftnode.protocol.errors import AnalysisError, ObjectNotFoundError

_Review = TypeVar("_Review", bound=Review)


class Context:
    def __init__(self, task: Task, node: socket.socket, files: Sequence[int], device: Device, running: Any) -> None:
        self.kind = task.kind
        self.datasets = task.datasets
        self.rare_labels = task.rare_labels
        self.keys = Keys(task.signer, lambda statement: self.ask(Sign(statement)), task.sealing)
        self.seconds = task.seconds
        self.secret = task.secret
        self.standing = Standing()
        self.remembered: dict[str, bytes] = {}
        """Entries for the node to keep, before the present step's answer leaves."""
        self.device = device
        self.running = running  # where to note the operator under way, so that a crash can name it
        self.program, output, *others = files
        """A descriptor of the file that the requester filed."""
        self.output: IO[bytes] = open(output, "wb")  # noqa: SIM115
        self.peers = others[len(task.rows) :]
        """A connected socket's descriptor for each other member of the job's group."""
        self._rows = dict(zip(task.rows, others, strict=False))
        self._review = task.review
        self._node = node

    def about(self, dataset: str) -> dict[str, Any]:
        """What is published of it, as `datasets/schema.py` lists, its "version" and its "min_cell"."""
        if dataset not in self.datasets:
            raise ObjectNotFoundError(f"the dataset {dataset[:80]!r} has changed or gone; open it again")
        return self.datasets[dataset]

    def rows(self) -> dict[str, Parts]:
        """The parts of each dataset that the approved review names, on the device.

        Call it once. A review or a listing gets none.
        """
        return {name: StoredParts(self.datasets[name], file, self.device.device) for name, file in self._rows.items()}

    def site_among(self, keys: Mapping[str, bytes]) -> str:
        """This node's name among the sites."""
        own = [name for name, key in keys.items() if key == self.keys.public]
        if len(own) != 1 or len(set(keys.values())) != len(keys):
            raise AnalysisError("the sites must have this node among them, and each node only once")
        return own[0]

    def approved(self, kind: type[_Review]) -> _Review:
        return msgspec.convert(self._review, kind)

    def measure(self, measures: Measures) -> None:
        report(self._node, measures)

    def ask(self, call: Sign | Keep | Fetch) -> Any:
        report(self._node, call)
        return ipc.receive(self._node)[0]
