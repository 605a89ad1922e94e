"""The notebooks, each in a real kernel."""

import re
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[2] / "examples"


def execute(name, folder):
    """All that the notebook shows as text, and its rich displays without their markup."""
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", 4)
    client = NotebookClient(notebook, timeout=150, resources={"metadata": {"path": folder}})
    client.create_kernel_manager().kernel_spec.argv[0] = sys.executable  # not whichever kernel the user has installed
    client.execute(cleanup_kc=True)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    nbformat.write(notebook, folder / "executed.ipynb")
    assert not re.search("token=|Warning", str(outputs))
    text = "\n".join(output.get("text") or output.data["text/plain"] for output in outputs)
    rich = [output.data["text/html"] for output in outputs if "text/html" in output.get("data", ())]
    return text, [" ".join(re.sub("<[^>]*>", " ", each).split()) for each in rich]


def test_pointers(tmp_path):
    text, (node, pointer, plan) = execute("1_pointers", tmp_path)
    assert text.count("tensor([2., 4., 6.])") == 2
    assert "tensor([[ 2., -3.]])" in text
    assert node.startswith("Node alice open")
    assert pointer.startswith("Pointer to float32[3] Node alice Tags #first")
    assert "add.Tensor(x0, x0)" in plan


def test_private_data(tmp_path):
    text, (dataset, pointer, request, requests) = execute("2_private_data", tmp_path)
    assert "tensor(5.3163)" in text  # 17.4628 - 12.1465
    assert dataset.startswith("Dataset biopsies private Node hospital Data float32[569, 30]")
    assert "private" in pointer
    assert ("pending" in request, "done" in requests) == (True, True)


def test_federated_training(tmp_path):
    text, (run,) = execute("3_federated_training", tmp_path)
    assert "10/10" in text
    assert re.search(r"\{'north': (1\.2\d{0,3}), 'south': \1\}", text)
    assert "Epsilon spent north: 4 south: 4" in run
    assert float(run.split()[-1]) > 0.8  # Always guessing benign gives 0.76.


def test_encrypted_inference(tmp_path):
    text, _ = execute("4_encrypted_inference", tmp_path)
    assert "tensor([3.7500, 2.0000])" in text
    assert float(re.search(r"Accuracy: (\S+)", text)[1]) > 0.9
    assert float(re.search(r"scores: (\S+)", text)[1]) < 0.1


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_each_is_tested_and_stored_without_outputs(path):
    assert f"test_{path.stem[2:]}" in globals()
    for cell in nbformat.read(path, 4).cells:
        assert not cell.get("outputs")
        assert cell.get("execution_count") is None
        assert all(
            (EXAMPLES / target).exists()
            for target in re.findall(r"\]\(([^)]*)\)", cell.source * (cell.cell_type == "markdown"))
        )
