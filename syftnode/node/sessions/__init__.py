"""Clients' sessions, and the workers that they are joined to."""
