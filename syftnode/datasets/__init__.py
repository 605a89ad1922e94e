"""Owners' files as datasets: reading them, what is published of them, and their stored form."""
