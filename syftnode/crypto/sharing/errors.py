"""How a step fails. No message holds a value or a secret."""


class StepError(ValueError):
    """A step, a key or a message is malformed, forged or out of order."""


class OutOfRange(ArithmeticError):
    """A value lies outside its public bound."""
