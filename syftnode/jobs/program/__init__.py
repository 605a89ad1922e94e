"""A program that was recorded on private tensors."""
