"""How a secure sum fails. No message holds a value or a secret."""


class SecureSumError(ValueError):
    """A message is malformed, forged or out of order, or the terms are unsafe."""


class BelowThresholdError(SecureSumError):
    """Too few sites are left for their sum to be opened."""


class SumRangeError(SecureSumError):
    """A value or a weight cannot be encoded so that the sum is right."""
