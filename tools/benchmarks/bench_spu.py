"""W8 with SecretFlow's SPU, in its own environment. Its parties are threads joined in memory, which favours it.

It opens no socket. Of its protocols semi2k and ABY3, the faster one counts.
"""

import os
import statistics
import sys

from common import main, report, timed

# isort: split
import jax
import numpy as np
from shared_models import W8
from spu import libspu
from spu.utils import frontend
from spu.utils.simulation import Simulator

PROTOCOLS = ((2, libspu.ProtocolKind.SEMI2K), (3, libspu.ProtocolKind.ABY3))  # with their numbers of parties


def cnn(x, *weights):
    for kernel in weights[:-1]:
        x = jax.lax.conv(x, kernel, (1, 1), "VALID")
        x = jax.nn.relu(jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID"))
    return jax.nn.softmax(x.reshape(len(x), -1) @ weights[-1].T)


def measure(workload, model):
    """Compiling is left out of the time, and sharing the inputs is timed apart and taken off."""
    generator, secret = np.random.default_rng(0), libspu.Visibility.VIS_SECRET
    weights = [generator.uniform(-1, 1, shape) / np.prod(shape[1:]) ** 0.5 for shape in model.weights]
    arrays = [each.astype("f") for each in (generator.uniform(size=model.batch), *weights)]
    names = [f"in{i}" for i in range(len(arrays))]
    program, _ = frontend.compile(frontend.Kind.JAX, cnn, arrays, {}, names, [secret] * len(arrays), lambda _: ["out"])
    results = []
    for parties, protocol in PROTOCOLS:
        simulator = Simulator.simple(parties, protocol, libspu.FieldType.FM64)
        error = np.abs(simulator(program, *arrays)[0] - np.asarray(cnn(*arrays))).max()
        assert error < 1e-2
        sharing = min(timed(lambda s=simulator: [s.io.make_shares(each, secret) for each in arrays], count=3))
        results.append([1e3 * (each - sharing) for each in timed(lambda s=simulator: s(program, *arrays), count=3)])
    report("spu", workload, min(results, key=statistics.median), "ms")


def w8():
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # SPU logs to standard output, which is for the results.
    for workload, model in W8.items():
        measure(workload, model)


if __name__ == "__main__":
    main({"W8": w8})
