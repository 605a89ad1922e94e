import os
import signal
import subprocess
import sys

import syftnode as sy
from tests.support import cli

# It asks for a token off loopback, which this one is made to take itself for.
SERVER = """
import signal
from syftnode.compat import embedded

signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may be under nohup.
embedded.is_loopback = lambda host: False
embedded.WebsocketServerWorker(port=0).start()
"""


def test_its_log_has_no_token_and_a_closed_terminal_leaves_no_folder(tmp_path):
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", SERVER], env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            printed = server.stdout.readline()
            (folder,) = tmp_path.glob("syftnode-*")
            assert "token=" not in printed
            assert f"syftnode invite NAME --state {folder}" in printed
            with sy.connect(cli("invite", "ada", "--state", folder)) as ada:
                assert ada.user == "ada"
            server.send_signal(signal.SIGHUP)
            assert server.wait(30) == 0
        finally:
            server.terminate()
    assert not folder.exists()
