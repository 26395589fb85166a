"""Gaussian processes on graphs and features. The targets are real numbers: classes are the concern of `likelihoods`."""
