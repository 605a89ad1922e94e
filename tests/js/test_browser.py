"""The client and the example page, in Chromium."""

import os
import re
import subprocess
import sys
from urllib.parse import unquote

import pytest

from tests.js.tools import BROWSER_FLAGS, JS, chromium, client, javascript

STROKES = {
    "0": [(140, 40), (90, 70), (75, 140), (90, 215), (140, 240), (190, 210), (203, 140), (188, 68), (140, 40)],
    "1": [(145, 40), (138, 240)],
    "2": [(85, 80), (110, 45), (160, 42), (185, 80), (165, 135), (85, 230), (205, 230)],
    "3": [(85, 55), (150, 40), (185, 80), (130, 130), (190, 170), (175, 225), (120, 240), (80, 220)],
    "6": [(170, 40), (110, 90), (85, 180), (115, 238), (175, 230), (192, 180), (150, 148), (92, 175)],
    "7": [(75, 50), (205, 50), (120, 240)],
}


@pytest.fixture(scope="module")
def address():
    client()
    command = [sys.executable, JS.parent / "examples" / "browser" / "serve.py", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as example:
        try:
            assert float(example.stdout.readline().split()[-1]) > 0.88
            yield re.fullmatch(r"Open (\S+)\n", example.stdout.readline())[1]
        finally:
            example.terminate()
            assert example.wait(30) == 0


def in_browser(body, **given):
    """The body has a `page`, on which no script may fail."""
    script = """
        const { chromium } = await import("playwright-core");
        const browser = await chromium.launch({ executablePath: given.chromium, args: given.flags });
        try {
          const page = await browser.newPage({ viewport: { width: 760, height: 560 } });
          const errors = [];
          page.on("pageerror", (error) => errors.push(error));
          const result = await (async () => {BODY})();
          assert.deepEqual(errors, []);
          return result;
        } finally {
          await browser.close();
        }
    """
    return javascript(script.replace("BODY", body), chromium=chromium(), flags=BROWSER_FLAGS, **given)


def test_the_page_classifies_what_is_drawn_or_chosen(address, tmp_path):
    drawn, chosen = in_browser(
        """
        await page.goto(given.address);
        await page.getByText("Connected to the node “digits” as visitor").waitFor();
        assert.ok(!page.url().includes("token"));
        const answer = () => page.locator("#answer").filter({ hasText: /\\d/ }).textContent();
        const pad = await page.locator("#pad").boundingBox();
        const drawn = [];
        for (const [first, ...points] of given.strokes) {
          await page.getByRole("button", { name: "Clear" }).click();
          await page.mouse.move(pad.x + first[0], pad.y + first[1]);
          await page.mouse.down();
          for (const [x, y] of points) await page.mouse.move(pad.x + x, pad.y + y);
          await page.mouse.up();
          drawn.push(await answer());
        }
        await page.screenshot({ path: given.screenshot });

        const picture = await page.evaluate((points) => { // Light on dark, and not square.
          const pen = Object.assign(document.createElement("canvas"), { width: 500, height: 300 }).getContext("2d");
          pen.fillRect(0, 0, 500, 300);
          Object.assign(pen, { strokeStyle: "yellow", lineWidth: 20 });
          for (const point of points) pen.lineTo(...point);
          pen.stroke();
          return pen.canvas.toDataURL().split(",")[1];
        }, given.strokes[3]);
        const choose = (buffer) => page.setInputFiles("#file", { name: "digit.png", mimeType: "image/png", buffer });
        await page.getByRole("button", { name: "Clear" }).click();
        await choose(Buffer.from("no picture"));
        await page.getByText("That did not work").waitFor();
        await choose(Buffer.from(picture, "base64"));
        const secondTab = await browser.newPage();
        await secondTab.goto(given.address);
        await secondTab.getByText("Connected to the node “digits” as visitor").waitFor();
        return [drawn, await answer()];
        """,
        address=address,
        strokes=list(STROKES.values()),
        screenshot=os.fspath(tmp_path / "page.png"),
    )
    assert (drawn, chosen) == (list(STROKES), "3")


def test_a_page_gets_in_only_from_an_allowed_origin(address):
    origin, _, link = address.partition("#")
    admitted, refused = in_browser(
        """
        const attempt = async (link) => {
          const { connect, plan, tensor } = await import("/syftnode.js");
          const sums = [];
          for (const codec of ["msgpack", "json"]) {
            const node = await connect(link, { codec }).catch((error) => error);
            if (node instanceof Error) return `${node.name}: ${node.message}`;
            const doubleAbs = node.send(plan([[-1, 3]], (x) => x.add(x).abs()));
            const rows = tensor(new Float32Array(600_000).fill(-1), { shape: [200_000, 3] });
            const { data } = await doubleAbs.run(rows).get();
            sums.push(data.reduce((sum, value) => sum + value));
            node.close();
          }
          return sums;
        };
        const outcomes = [];
        for (const origin of [given.origin, given.origin.replace("127.0.0.1", "localhost")]) {
          await page.goto(origin);
          outcomes.push(await page.evaluate(attempt, given.visitor));
        }
        return outcomes;
        """,
        origin=origin,
        visitor=unquote(link),
    )
    assert admitted == [1_200_000, 1_200_000]
    assert re.match(r"NodeConnectionError: .* --allow-origin http://localhost:\d+", refused)
