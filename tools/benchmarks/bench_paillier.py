"""W7, in one process: encrypt 1,000 floats, add 1,000 pairs of ciphertexts, decrypt the sums. The peer is phe."""

import time

from common import main, repeats, report

# isort: split
import phe
import torch

import syftnode as sy

COUNT = 1000


def measure(peer, workload, encrypt, add, decrypt, expected, count):
    seconds = {"encrypt": [], "add": [], "decrypt": []}
    for _ in range(repeats(count)):
        value = None
        for name, stage in zip(seconds, (encrypt, add, decrypt), strict=True):
            start = time.perf_counter()
            value = stage(value)
            seconds[name].append(time.perf_counter() - start)
        assert (torch.as_tensor(value) - expected).abs().max() < 1e-4
    for name, samples in seconds.items():
        report(peer, f"{workload}.{name}", [COUNT / each for each in samples], "values/s")
    report(peer, workload, [COUNT / sum(stages) for stages in zip(*seconds.values(), strict=True)], "values/s")


def w7():
    assert phe.util.HAVE_GMP, "gmpy2 is missing"
    sy.TorchHook(torch)
    x, y = torch.randn(2, COUNT)

    their_public, their_private = phe.generate_paillier_keypair(n_length=2048)
    measure(
        "phe",
        "W7",
        lambda _: [their_public.encrypt(value) for value in x.tolist()],
        lambda cells: [a + b for a, b in zip(cells, cells[::-1], strict=True)],
        lambda cells: [their_private.decrypt(cell) for cell in cells],
        x + x.flip(0),
        1,
    )

    # Which ciphertexts are paired makes no difference to phe. Packed ones add at once only if their slots line up.
    public, private = sy.keygen(2048)
    other = y.encrypt(public)
    for workload, add, expected, count in (
        ("W7", lambda secret: secret + other, x + y, 7),
        ("W7.reversed", lambda secret: secret + secret.flip(0), x + x.flip(0), 1),
    ):
        measure("syftnode", workload, lambda _: x.encrypt(public), add, lambda s: s.decrypt(private), expected, count)


if __name__ == "__main__":
    main({"W7": w7})
