"""Finds a person's own value where others decide whose it is, as in the weight of the patient of median age.

Everybody moves such a number, as everybody moves a median. But with other rows drawn from the same people a median
hardly changes, and this jumps as far as one person's value lies from another's.
"""

import numpy as np

from syftnode.jobs.program.reruns import Reruns

_DONORS, _DRAWS, _SHUFFLES = 6, 20, 2
_MOST_TRIED = 2000  # numbers
_JUMP = 0.9


def own_values(reruns: Reruns) -> list[int]:
    """The places of such numbers in the result."""
    numbers = np.flatnonzero(reruns.are_stored(reruns.result))[:_MOST_TRIED]
    if not len(numbers):
        return []
    everybody, spreads = np.arange(reruns.people), reruns.spreads
    columns = np.flatnonzero(spreads)
    # A number comes from a column if it has that column's value when all rows are the same one.
    agreeing = np.zeros((len(numbers), len(columns)), np.int8)
    for donor in (reruns.donor(everybody) for _ in range(_DONORS)):
        if (change := reruns.change(everybody, donor)) is not None:
            results, values = (reruns.result + change)[numbers, None], reruns.measurements(donor)[columns]
            agreeing += np.isclose(results, values, rtol=1e-5, atol=0) & (values != 0)
    is_known = agreeing.max(1, initial=0) >= 2
    if not is_known.any():
        return []
    numbers, spread = numbers[is_known], spreads[columns[agreeing[is_known].argmax(1)]]
    changes = (reruns.change(everybody, reruns.resampled(everybody)) for _ in range(_DRAWS))
    drawn = np.array([change[numbers] for change in changes if change is not None])
    if len(drawn) < 2:
        return []
    # Two people's values are about 1.4 mean absolute deviations apart, and two means of five people 0.6.
    jump = np.abs(drawn[:, None] - drawn).sum((0, 1)) / (len(drawn) * (len(drawn) - 1))
    # A quantile of a few values jumps too, but it does not matter to it whose each value is.
    shuffled = (reruns.change(everybody, reruns.shuffled) for _ in range(_SHUFFLES))
    is_linked = np.any([np.ones(len(numbers)) if each is None else each[numbers] for each in shuffled], 0)
    return numbers[is_linked & (jump >= _JUMP * spread)].tolist()
