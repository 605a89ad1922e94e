"""Images from their folder to a trained model, a few rows at a time."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, PngImagePlugin
from torch import nn

import syftnode as sy
from syftnode.datasets import parts, storage
from syftnode.datasets.arrays import Array
from syftnode.datasets.scratch import Scratch
from tests.support import approving, cli, site

GB = 10**9


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_batches_that_are_read_from_the_file_equal_those_that_are_mapped(tmp_path, monkeypatch):
    data, targets = np.arange(600, dtype=np.int16).reshape(50, 3, 4), np.arange(50)
    with (tmp_path / "file").open("wb") as file:
        storage.write(file, {"data": Array.of(data), "targets": Array.of(targets)}, [], Scratch())
    for limit in (0, parts.MAPPED_BYTES):
        monkeypatch.setattr(parts, "MAPPED_BYTES", limit)
        about = {"tensors": {"data": {"shape": data.shape}}}
        source = parts.StoredParts(about, os.open(tmp_path / "file", os.O_RDONLY), torch.device("cpu")).rows()
        for rows in ([], [49], [3, 4, 5, 0, 0, 1, 49, 48]):
            found = source.take(torch.tensor(rows, dtype=torch.int64))
            assert [each.tolist() for each in found] == [data[rows].tolist(), targets[rows].tolist()]
        with pytest.raises((IndexError, RuntimeError), match="out of"):
            source.take(torch.tensor([50]))


def test_a_folder_and_a_table_of_images_train_as_plain_torch_does(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(12, 4, 4, 3), dtype=np.uint8)
    paths = [tmp_path / "scans" / ("ill", "well")[at // 6] / f"{at:02}.png" for at in range(12)]
    (note := PngImagePlugin.PngInfo()).add_text("Author", "Secret Person")
    for path, image in zip(paths, pixels, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path, pnginfo=note)
    table = {"file": [path.relative_to(tmp_path) for path in paths], "age": range(50, 62), "y": [0] * 6 + [1] * 6}
    pd.DataFrame(table).to_csv(tmp_path / "t.csv", index=False)
    cli("data", "add", "folder", tmp_path / "scans", "--state", tmp_path / "s")
    cli("data", "add", "table", tmp_path / "t.csv", "--image", "file", "--target", "y", "--state", tmp_path / "s")
    assert not any(b"Secret" in path.read_bytes() for path in (tmp_path / "s").rglob("*") if path.is_file())

    start = nn.Sequential(nn.Conv2d(3, 2, 4), nn.Flatten())
    plain, config = copy.deepcopy(start), sy.TrainConfig(optimizer_args={"lr": 0.1}, transform=lambda x: x / 255)
    nn.functional.cross_entropy(
        plain(torch.tensor(pixels).permute(0, 3, 1, 2) / 255), torch.tensor(table["y"])
    ).backward()
    torch.optim.SGD(plain.parameters(), lr=0.1).step()
    with site(tmp_path / "s") as node, node.connect("ann") as ann, approving([node]):
        for name in ("folder", "table"):
            sy.fit(model := copy.deepcopy(start), [ann], name, config, rounds=1, progress=False)
            torch.testing.assert_close(model.state_dict(), plain.state_dict())
        found = ann.datasets["table"]
        assert (found.schema["file"]["type"], found["age"].sum().request("why").result(60)) == ("image", 666)
        assert (found.mock["file"].shape[1:], found.mock.data.dtype) == ((3, 4, 4), torch.uint8)
        assert ann.datasets["folder"].classes == ["ill", "well"]


def test_a_sandboxed_worker_reads_batches_from_the_file(tmp_path):
    data = np.zeros((64, parts.MAPPED_BYTES // 63), np.uint8)
    data[1::2, -1] = 1
    np.savez(tmp_path / "a.npz", data=data, targets=data[:, -1])
    model, config = (
        nn.Linear(1, 2),
        sy.TrainConfig(batch_size=4, optimizer_args={"lr": 5}, transform=lambda x: x[:, -1:] - 0.5),
    )
    with site(tmp_path / "s", "--public", f"a={tmp_path / 'a.npz'}") as node, node.connect("ann") as ann:
        sy.fit(model, [ann], "a", config, rounds=1, progress=False)
        assert model(torch.tensor([[-0.5], [0.5]])).argmax(1).tolist() == [0, 1]
        (worker,) = node.workers()
        assert sum(each.rss for each in worker.memory_maps() if each.path.startswith(str(tmp_path))) < data.nbytes / 10
    for path in (tmp_path / "a.npz", *(tmp_path / "s" / "files").iterdir()):
        path.unlink()


def peak_of_command(*arguments):
    """A child's peak starts at that of its parent, so the parent is a small process, and not this one."""
    parent = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", parent, sys.executable, "-m", "syftnode", *map(str, arguments)]
    return 1024 * int(subprocess.check_output(command))


def peak(process):
    with open(f"/proc/{process.pid}/status") as status:
        return 1024 * int(next(line for line in status if line.startswith("VmHWM")).split()[1])


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_twelve_gigabytes_of_images_with_every_process_under_two(tmp_path):
    side, rows = 512, 15_300
    assert rows * 3 * side**2 >= 12 * GB

    def save(at):
        image = Image.new("RGB", (side, side), (at % 251, at // 251, 200 * (at % 2)))
        image.save(tmp_path / "scans" / ("dark", "blue")[at % 2] / f"{at}.png", compress_level=1)

    for name in ("dark", "blue"):
        (tmp_path / "scans" / name).mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(save, range(rows)))
    peaks = []
    try:
        peaks.append(peak_of_command("data", "add", "scans", tmp_path / "scans", "--state", tmp_path / "s"))
        with site(tmp_path / "s") as node, node.connect("ann") as ann, approving([node]):
            model = nn.Sequential(nn.Flatten(), nn.Linear(48, 2))
            config = sy.TrainConfig(optimizer_args={"lr": 0.1}, transform=lambda x: x[..., ::128, ::128] / 255)

            def measure(*_):
                peaks.extend(map(peak, [node.process, *node.descendants()]))

            run = sy.fit(model, [ann], "scans", config, rounds=1, progress=False, callbacks=[measure])
            assert (run.rounds[0].rows, sy.evaluate(model, [ann], "scans").accuracy) == (rows, 1)
    finally:
        for path in (tmp_path / "s" / "files").glob("*"):
            path.unlink()
    print(f"The largest of {len(peaks)} processes took {max(peaks) / GB:.2f} GB.")
    assert len(peaks) >= 5  # the command, the node, the fork server, a worker and the job
    assert max(peaks) < 2 * GB


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.skipif(sys.platform != "linux", reason="reads a process's peak in KiB")
def test_a_table_of_three_gigabytes_is_added_in_less_than_half_of_that(tmp_path):
    block = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 40))).add_prefix("x").assign(arm="treated")
    with (tmp_path / "t.csv").open("w") as file:
        file.writelines([block[:0].to_csv(index=False), *[block.to_csv(index=False, header=False)] * 38])
    try:
        assert (tmp_path / "t.csv").stat().st_size > 3 * GB
        found = peak_of_command("data", "add", "t", tmp_path / "t.csv", "--state", tmp_path / "s")
        assert cli("data", "list", "--json", "--state", tmp_path / "s")[0]["shape"] == [3_800_000, 40]
    finally:
        for path in (tmp_path / "t.csv", *(tmp_path / "s" / "files").glob("*")):
            path.unlink()
    print(f"It took {found / GB:.2f} GB.")
    assert found < 1.5 * GB
