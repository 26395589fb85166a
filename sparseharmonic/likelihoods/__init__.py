"""The encoding of labels as targets, and the decoding of a posterior mean as a predictive distribution."""
