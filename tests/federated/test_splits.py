import pytest
import torch

from syftnode.federated.splits import split_by_label, split_dirichlet, split_iid
from syftnode.protocol.errors import TrainingError

TARGETS = torch.arange(10_000) % 10 * 3


@pytest.mark.parametrize("sites", [5, 7, 1000])
@pytest.mark.parametrize(
    ("split", "source"), [(split_iid, 10_000), (split_dirichlet, TARGETS), (split_by_label, TARGETS)]
)
def test_each_row_goes_to_one_site_and_a_seed_repeats_it(split, source, sites):
    parts = split(source, sites, seed=1)
    assert len(parts) == sites
    assert min(map(len, parts)) > 0
    assert torch.equal(torch.cat(parts).sort().values, torch.arange(10_000))
    assert torch.equal(torch.cat(parts), torch.cat(split(source, sites, seed=1)))
    assert not torch.equal(torch.cat(parts), torch.cat(split(source, sites, seed=2)))


@pytest.mark.parametrize("alpha", [0.5, 5])
def test_shares_have_the_dirichlet_distributions_variance(alpha):
    parts = [part for seed in range(20) for part in split_dirichlet(TARGETS, 10, alpha, seed=seed)]
    shares = torch.stack([torch.bincount(TARGETS[part] // 3, minlength=10) / 1000 for part in parts])
    assert shares.var().item() == pytest.approx(0.1 * 0.9 / (10 * alpha + 1), rel=0.15)


def test_each_site_has_the_asked_number_of_labels():
    assert {len(TARGETS[part].unique()) for part in split_by_label(TARGETS, 7, 3)} == {3}


@pytest.mark.parametrize(
    "split",
    [
        lambda: split_iid(3, 4),
        lambda: split_by_label(TARGETS, 4, 2),
        lambda: split_dirichlet(TARGETS, 100, 1e-4),
        lambda: split_dirichlet(torch.rand(50), 2),
    ],
)
def test_a_split_that_would_lose_rows_or_starve_a_site_is_refused(split):
    with pytest.raises(TrainingError):
        split()
