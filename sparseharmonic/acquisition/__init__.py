"""Acquisition: selecting the rows to label next."""
