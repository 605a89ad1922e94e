"""A hub process that can be killed and started again."""

import contextlib
import subprocess

import syftnode as sy
from syftnode.protocol.url import Link
from tests.ports import reserved_port
from tests.support import cli


class RunningHub:
    def __init__(self, stack, state, options):
        self._stack, self.state, self._options = stack, state, options
        self.port = stack.enter_context(reserved_port())
        self.start()

    def start(self):
        options = ("--state", self.state, "--port", str(self.port), *self._options)
        hub = self._stack.enter_context(sy.launch_hub(*options, stderr=subprocess.DEVNULL))
        self.process, self.link = hub.process, Link.parse(hub.link)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def run(self, *arguments):
        return cli(*arguments, "--state", self.state)

    def invite(self, name):
        return Link.parse(self.run("invite", name))


@contextlib.contextmanager
def running_hub(state, *options):
    with contextlib.ExitStack() as stack:
        yield RunningHub(stack, state, options)
