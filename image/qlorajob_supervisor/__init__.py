"""The supervisor is PID 1 of each pod. It starts the ranks, relays their output and reports on them to the operator.

It uses only the standard library of Python 3.8, so that it runs in users' own images. A job keeps the supervisor that
it started with, so newer operators rely on `__main__.py`, `install.py`, `rank_main.py` and launch.json staying as they
are.
"""
