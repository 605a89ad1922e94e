import math


def exact_delta(epsilon, sigma):
    """Of the Gaussian mechanism with a sensitivity of 1 (Balle and Wang 2018, theorem 8)."""

    def tail(x):
        return math.erfc(x / math.sqrt(2)) / 2

    return tail(epsilon * sigma - 0.5 / sigma) - math.exp(epsilon) * tail(epsilon * sigma + 0.5 / sigma)
