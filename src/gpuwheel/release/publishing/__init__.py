"""Publish what the gate has passed: to a release, to an index on Pages, and to PyPI.

Start with `run`, which has one function for each of those places. Each of them reads what is there
already and adds the rest, so that it can be run again after any failure. `service` says what they
need of GitHub or GitLab, and `limits` what the gate checks before anything is uploaded.
"""
