"""What a job's epsilon and delta promise, in words for a steward."""

import math

WEAK_EPSILON = 10
_WEAK_DELTA = 0.01
_USUAL_DELTA = 1e-4  # The node's own noise has no rare failure that would make this unsafe on a large dataset.
_STRENGTHS = {1: "a strong promise", 3: "a moderate promise", WEAK_EPSILON: "a weak promise"}


def why_void(epsilon: float, delta: float, rows: int) -> str | None:
    """Why the job must be judged as if it had no noise, if it must."""
    if epsilon > WEAK_EPSILON:
        return f"At epsilon {epsilon:,.5g} the noise hides next to nothing"
    if delta >= _WEAK_DELTA or (delta > _USUAL_DELTA and delta * rows >= 1):
        return (
            f"At delta {delta:g} the noise promises nothing, since that would allow the records of one person in "
            f"{1 / delta:,.0f} to leave whole"
        )
    return None


def as_if_none(void: str) -> str:
    return f"{void}. Judge this request as if it had no noise."


def _certainty(epsilon: float) -> str:
    """How sure even odds can become. It is rounded up."""
    percent = 100 / (1 + math.exp(-epsilon))
    digits = 0 if percent < 99 else 1 if percent < 99.9 else 3
    return f"{math.ceil(percent * 10**digits) / 10**digits:g}%"


def explained(epsilon: float, delta: float, rows: int) -> list[str]:
    what = (
        "Differential privacy: random noise is added to what leaves. Epsilon measures how much it can still tell "
        "about any one person, and smaller is safer."
    )
    if void := why_void(epsilon, delta, rows):
        return [f"{what} {void}. The usual values are an epsilon of 1 to 3, and a delta of 0.00001 or less."]
    strength = next(words for most, words in _STRENGTHS.items() if epsilon <= most)
    meaning = (
        f"Epsilon {epsilon:.4g} is {strength}: somebody who gave even odds that a person is in the data can become at "
        f"most {_certainty(epsilon)} sure from this request. Each further request adds its own epsilon."
    )
    if not delta:
        return [what, meaning]
    return [what, meaning, f"Its delta allows about one chance in {1 / delta:,.0f} that this promise fails."]
