"""Adapters for other libraries.

``skactiveml``, ``small_text``, ``modal`` and ``graphlearning`` each need their framework, and are
imported by name. ``classifier``, ``regressor`` and ``scoring`` serve scikit-learn.
"""
