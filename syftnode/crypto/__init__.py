"""Cryptography as plain functions and state machines. Nothing here imports the rest of syftnode."""
