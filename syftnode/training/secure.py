"""The terms of training's secure sums. An update's vector has its tensors, then its number of rows, then the loss."""

import json
from typing import Any

import numpy as np
import torch

from syftnode.crypto.secure_sum import SumTerms
from syftnode.training.messages import MeasureRequest, RoundRequest
from syftnode.training.spec import TrainingSpec, digest_tensors
from syftnode.training.updates import Update


def sum_terms(spec: TrainingSpec, request: RoundRequest, template: Update) -> SumTerms:
    """The sum's name is a hash of the request, so the sum fails if the coordinator gave one site a different one."""
    assert request.sites is not None
    assert request.threshold is not None
    terms = request.terms
    tensors = [group[name] for group in (request.state, terms.control or {}) for name in sorted(group)]
    facts = [spec.agreement, float(terms.proximal), bool(terms.normalize), bool(terms.equal_weights)]
    sweep = [request.model] * bool(spec.others)
    name = digest_tensors(tensors, json.dumps([*facts, request.seed, request.index, request.previous, *sweep]))
    return SumTerms(name, request.index, tuple(request.sites), request.threshold, vector_length(template) + 1)


def measure_terms(spec: TrainingSpec, request: MeasureRequest, question: Any, length: int) -> SumTerms:
    """As `sum_terms`, for one pass of the metrics. `question` is None in the first."""
    assert request.sites is not None
    assert request.threshold is not None
    facts = [spec.agreement, "measure", request.rows, request.model, request.index, request.previous, question]
    name = digest_tensors((request.state[name] for name in sorted(request.state)), json.dumps(facts))
    return SumTerms(name, request.index, tuple(request.sites), request.threshold, length)


def vector_length(template: Update) -> int:
    return sum(tensor.numel() for tensor in template.tensors()) + 1


def to_arrays(update: Update, weight: int) -> list[np.ndarray]:
    """For `SecureSumSite`, with the same weight. The last value adds up to the number of rows, whatever the weights."""
    return [*(tensor.detach().cpu().numpy() for tensor in update.tensors()), np.array([update.count / weight])]


def mean_from_sum(template: Update, total: np.ndarray, weight: int) -> Update:
    """The weighted mean, in the template's form, from the total without the loss. It overwrites `total`."""
    count, likes = float(total[-1]), template.tensors()
    parts = torch.from_numpy(total[:-1]).div_(weight).split([like.numel() for like in likes])
    means = [part.view(like.shape).to(like.dtype, copy=True) for part, like in zip(parts, likes, strict=True)]
    return template.with_tensors(round(count), means)
