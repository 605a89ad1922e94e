"""The notebooks, each in a real kernel."""

import json
import re
import sys
from collections import Counter
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test
from nbclient import NotebookClient
from sklearn.metrics import roc_auc_score

EXAMPLES = Path(__file__).parents[2] / "examples"


def execute(name, folder, probe=None):
    """All that the notebook shows as text, and its rich displays without their markup.

    `probe` is code to run before its last, which stops the nodes.
    """
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", 4)
    if probe:
        last = max(at for at, cell in enumerate(notebook.cells) if cell.cell_type == "code")
        notebook.cells.insert(last, nbformat.v4.new_code_cell(probe))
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


STUDY_PROBE = """
import json

pd.concat({"north": north, "south": south, "west": west}, names=["site", None]).to_csv("patients.csv")
found = {
    "audits": [json.loads(owner(name, "audit", "--json")) for name in exports],
    "through_hub": ["#" in link for link in links],
    "history": study.history[["analysis", "status"]].to_numpy().tolist(),
    "logistic": logistic.params.to_dict(),
    "cox": cox.params.to_dict(),
    "by_site": by_site.site_params.to_dict(),
    "auc": scores.auc,
    "survival": curves.survival.to_dict("list"),
    "logrank": curves.logrank.test_statistic,
}
Path("found.json").write_text(json.dumps(found));
"""
TERMS = "therapy + age + size + np.log(nodes) + np.log1p(progrec)"


def errors_apart(found, params, errors):
    """The largest difference between two fits' coefficients, in standard errors."""
    assert set(found) == set(params.index)
    return ((pd.Series(found) - params) / errors).abs().max()


def check_estimates(found, rows):
    """Each bound is about five times the spread that the nodes' splits, and those whom they set aside, give."""
    pooled = smf.logit(f"relapse ~ {TERMS}", rows).fit(disp=False)
    assert errors_apart(found["logistic"], pooled.params, pooled.bse) < 3.5
    assert found["auc"] == pytest.approx(roc_auc_score(rows.relapse, pooled.predict()), abs=0.17)

    for therapy, own in rows.groupby("therapy"):
        curve = KaplanMeierFitter().fit(own.years, own.relapse).predict(np.arange(6))
        assert found["survival"][therapy] == pytest.approx(curve.tolist(), abs=0.06)
    logrank = multivariate_logrank_test(rows.years, rows.therapy, rows.relapse)
    assert found["logrank"] == pytest.approx(logrank.test_statistic, rel=0.2)

    def cox(own, terms, **options):
        columns = patsy.dmatrix(terms, own, return_type="dataframe").drop(columns="Intercept")
        fit = CoxPHFitter().fit(
            columns.join(own[["years", "relapse", *options.values()]]), "years", "relapse", **options
        )
        return fit.params_, fit.standard_errors_

    assert errors_apart(found["cox"], *cox(rows, f"{TERMS} + grade", strata="site")) < 1.2
    for site, own in rows.groupby("site"):
        assert errors_apart(found["by_site"][site], *cox(own, TERMS)) < 1.5


@pytest.mark.timeout(400)
@pytest.mark.parametrize("through_hub", [False, True], ids=["direct", "hub"])
def test_study(tmp_path, monkeypatch, through_hub):
    monkeypatch.setenv("THROUGH_HUB", str(int(through_hub)))
    text, rich = execute("5_study", tmp_path, STUDY_PROBE)
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["through_hub"] == [through_hub] * 3
    for audit in found["audits"]:
        actions = Counter(each["action"] for each in audit)
        assert (actions["approve request"], actions["hold release"], actions["allow within study"]) == (1, 0, 6)
    analyses = ["table_one", "glm", "evaluate", "kaplan_meier", *["cox"] * 4]
    assert found["history"] == [[each, "done"] for each in analyses]

    assert "therapy no, yes no, yes control, tamoxifen" in rich[1]
    rows = pd.read_csv(tmp_path / "patients.csv").dropna(subset="size").eval("years = days / 365.25")
    size, age = re.search(r"Overall no yes p n (\d+) .*? age mean \(SD\) (\S+)", " ".join(rich)).groups()
    assert len(rows) - 40 <= int(size) <= len(rows)
    assert float(age) == pytest.approx(rows.age.mean(), abs=0.5)
    assert re.findall(r"<Figure .* with (\d) Axes>", text) == ["2", "1", "1"]
    assert (tmp_path / "executed.ipynb").read_text().count('"image/png"') == 3
    check_estimates(found, rows)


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
