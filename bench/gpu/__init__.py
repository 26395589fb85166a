"""Checks and timings on a machine with a CUDA GPU and many cores: ``python -m bench.gpu``."""
