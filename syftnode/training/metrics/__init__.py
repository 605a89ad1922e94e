"""A model's metrics as sums that sites add up, so that they are pooled over people and work under a secure sum.

The client chooses what to measure, and puts it in the job's spec::

    measuring = Measuring.of(["auc", "f1"], output_shape, target_shape, cutoff=0.0, class_axis=None)
    measuring.leaves(noised=False)          # sentences for the steward

Each site tallies its rows, and gives out one float64 vector for each pass, of `measuring.lengths`::

    tally = Tally(measuring)
    tally.add(output, targets, loss, weight)            # for each batch
    tally.first()
    tally.second(question)                              # only if measuring.has_second_pass

The coordinator adds the vectors up, plainly or securely, with a weight of 1 and without rounding them to float32::

    pooling = Pooling(measuring)
    question = pooling.question(first_total)            # lists of floats
    figures = pooling.figures(first_total, second_total, names=class_names)

`Pooling` keeps no state, and `figures` takes one site's two vectors as well.

Under differential privacy, `Measuring.of(..., noised=True)` goes with `NoisedTally(measuring, noise_multiplier)`, whose
one vector is one Gaussian mechanism with a sensitivity of 1 to adding or removing a person, and with
`Pooling(measuring, noise=deviation)`, where the deviation is that of the total's noise. See docs/metrics.md.
"""

from syftnode.training.metrics.figures import Figures
from syftnode.training.metrics.measuring import Measuring
from syftnode.training.metrics.names import NAMES, higher_is_better
from syftnode.training.metrics.pooling import Pooling
from syftnode.training.metrics.tally import NoisedTally, Tally

__all__ = ["NAMES", "Figures", "Measuring", "NoisedTally", "Pooling", "Tally", "higher_is_better"]
