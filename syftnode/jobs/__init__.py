"""The only code that reads private rows. Each kind of job is one package here.

`kind.py` has what a kind must provide, and `registry.py` lists the kinds. The node process imports those two and each
kind's own `kind.py`, none of which imports torch. The rest runs in job processes alone.
"""
