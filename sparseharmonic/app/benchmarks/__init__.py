"""The code of the ``bench`` command: simulated labeling on any data, and the two papers' experiments.

The scripts that time the package against its peers are not here, but in the repository's top-level ``bench/``.
"""
