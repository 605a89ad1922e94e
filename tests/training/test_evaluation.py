import pytest
import torch
from torch.nn.functional import cross_entropy

from syftnode.datasets.row_source import RowSource
from syftnode.protocol.errors import TrainingError
from syftnode.training.evaluation import Metrics, evaluate
from syftnode.training.losses import named_loss
from tests.training.models import as_function, network, table


def identity(state, x):
    return x


def test_batches_and_sites_add_up_to_the_whole():
    model, (data, targets) = network(), table(50)
    forward, state, _ = as_function(model)
    parts = [
        evaluate(forward, cross_entropy, state, RowSource.of(data[at], targets[at]), batch_size=7)
        for at in (slice(9), slice(9, 50))
    ]
    metrics, predicted = Metrics.overall(parts), model(data).argmax(1)
    assert metrics.rows == 50
    assert metrics.loss == pytest.approx(cross_entropy(model(data), targets).item())
    assert metrics.accuracy == pytest.approx((predicted == targets).float().mean().item())
    assert metrics.confusion.tolist() == [
        [((targets == t) & (predicted == p)).sum() for p in range(3)] for t in range(3)
    ]


def test_one_output_classifies_only_with_a_threshold():
    scores, targets = torch.tensor([[-1.0], [2.0], [3.0]]), torch.tensor([0, 0, 1])
    assert evaluate(identity, named_loss("mse"), {}, RowSource.of(scores, targets)).accuracy is None
    metrics = evaluate(identity, named_loss("bce_with_logits"), {}, RowSource.of(scores, targets), threshold=0)
    assert metrics.confusion.tolist() == [[1, 1], [0, 1]]


@pytest.mark.parametrize(
    ("score", "target", "cause"), [(torch.nan, 0, "NaN"), (0.0, 2, "not one of"), (0.0, -1, "not one")]
)
def test_what_has_no_class_is_refused(score, target, cause):
    with pytest.raises(TrainingError, match=cause):
        evaluate(
            identity, lambda out, _: out.sum(), {}, RowSource.of(torch.full((1, 2), score), torch.tensor([target]))
        )
