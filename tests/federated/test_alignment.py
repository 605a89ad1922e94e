import pytest
import torch

from syftnode.federated.alignment import Schema, align
from syftnode.protocol.errors import DatasetError
from syftnode.training.view import SiteView

FIRST = Schema((3,), ("Age", "blood pressure", "BMI"), ("cat", "Dog", "eel"))


def test_another_order_and_a_missing_class_are_aligned():
    alignment = align({"a": FIRST, "b": Schema((3,), ("bmi", "AGE ", "Blood  Pressure"), ("dog.", "EEL"))})
    assert (alignment.columns, alignment.classes, alignment.views["a"]) == (FIRST.columns, FIRST.classes, SiteView())
    view = alignment.views["b"]
    data, targets = view.ordered(torch.tensor([[22, 50, 120]] * 2)), view.renumbered(torch.tensor([0, 1]))
    assert (data[0].tolist(), targets.tolist()) == ([50, 120, 22], [1, 2])


def test_classes_do_not_depend_on_which_site_is_first():
    sites = [("a", Schema((1,), (), ("b", "c"))), ("b", Schema((1,), (), ("a", "c"))), ("c", Schema((1,), (), ("d",)))]
    assert align(dict(sites)) == align(dict(sites[::-1]))
    assert align(dict(sites)).classes == tuple("abcd")


def test_a_models_own_names_choose_columns_and_order_classes():
    alignment = align({"a": FIRST}, columns=["bmi", "age"], classes=["eel", "fox", "dog", "cat"])
    assert alignment.views["a"] == SiteView((2, 0), (3, 2, 0))
    with pytest.raises(DatasetError, match="no output for: 'eel'"):
        align({"a": FIRST}, classes=["cat", "dog"])


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (Schema((3,), ("age", "bp", "bmi"), FIRST.classes), "lacks 'blood pressure' and also has 'bp'"),
        (Schema((4,), (*FIRST.columns, "id"), FIRST.classes), "also has 'id'"),
        (Schema((3,), ("age", "AGE", "bmi"), FIRST.classes), "named twice"),
        (Schema((3,), (), FIRST.classes), "named columns"),
        (Schema((3,), FIRST.columns), "named classes"),
        (Schema((3,), FIRST.columns, ("C", "D", "E")), "by other names"),
    ],
)
def test_what_cannot_be_matched_is_refused(other, cause):
    with pytest.raises(DatasetError, match=cause):
        align({"a": FIRST, "b": other})


def test_rows_without_names_must_have_one_shape():
    with pytest.raises(DatasetError, match="a row's shape"):
        align({"a": Schema((1, 28, 28)), "b": Schema((28, 28))})
