"""A page that classifies a drawn or chosen digit, with a model that stays on a node.

    (cd js && npm ci && npm run build)
    python examples/browser/serve.py [--port 8000]

It trains a small network, starts a node that admits this page's origin, publishes the network there as a plan, and
prints the page's address. It needs scikit-learn, for the handwritten digits of E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository, CC BY 4.0).
"""

import argparse
import contextlib
import signal
import subprocess
import sys
import tempfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import torch
from sklearn.datasets import load_digits
from torch import nn

import syftnode as sy

HERE = Path(__file__).resolve().parent
CLIENT = HERE.parents[1] / "js" / "dist" / "syftnode.js"
FILES = {
    "/": (HERE / "index.html", "text/html"),
    "/page.css": (HERE / "page.css", "text/css"),
    "/page.js": (HERE / "page.js", "text/javascript"),
    "/syftnode.js": (CLIENT, "text/javascript"),
}


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path not in FILES:
            return self.send_error(404)
        path, kind = FILES[self.path]
        self.send_response(200)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.end_headers()
        self.wfile.write(path.read_bytes())

    def log_message(self, *_):
        pass


def distorted(images):
    """Slanted, shifted, fainter or bolder, as another hand or a mouse would draw them."""
    warps = torch.eye(2, 3) + torch.randn(len(images), 2, 3) * torch.tensor([[0.15, 0.15, 0.07], [0.08, 0.06, 0.05]])
    grid = nn.functional.affine_grid(warps, images.shape, align_corners=False)
    moved = nn.functional.grid_sample(images, grid, align_corners=False)
    return (moved * torch.empty(len(images), 1, 1, 1).uniform_(0.5, 1.5)).clamp(0, 1)


def train():
    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16, torch.tensor(digits.target)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for rows in torch.randint(1500, (1000, 128)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(distorted(images[rows])), labels[rows]).backward()
        optimizer.step()
    accuracy = (model(images[1500:]).argmax(1) == labels[1500:]).double().mean()
    print(f"Accuracy on {len(labels) - 1500} held-out digits: {accuracy:.3f}")
    return sy.Plan.from_module(model.eval(), images[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--port", type=int, default=8000, help="the page's; 0 picks a free one")
    port = parser.parse_args().port
    if not CLIENT.exists():
        sys.exit("The JavaScript client is not built; run `npm ci && npm run build` in js/")
    with ThreadingHTTPServer(("127.0.0.1", port), Page) as server, tempfile.TemporaryDirectory() as state:
        origin = f"http://127.0.0.1:{server.server_port}"
        with sy.launch_node("--id", "digits", "--state", state, "--allow-origin", origin) as node:
            plan = train()
            with sy.connect(node.link) as owner:
                plan.tag("#digits").send(owner).publish()
            invite = [sys.executable, "-m", "syftnode", "invite", "visitor", "--state", state]
            link = subprocess.check_output(invite, text=True).strip()
            print(f"Open {origin}/#{quote(link, safe='')}", flush=True)  # A browser sends no server what follows the #.
            server.serve_forever()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        main()
