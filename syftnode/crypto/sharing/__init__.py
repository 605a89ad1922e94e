"""Additive secret sharing modulo 2**64, among two or more holders, with a dealer that holds no share.

The adversary follows the protocols and studies what it sees. It may control all holders but one, or else the
dealer, which is sent nothing. The dealer together with one holder learns everything.

A protocol is a generator that every party runs: it yields an `Exchange`, and is sent the words that it asked for.
`steps` has the table of protocols, and is the only way in for a peer's instructions.
"""
