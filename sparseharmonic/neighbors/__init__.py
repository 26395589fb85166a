"""Nearest-neighbor search: metric spaces, duplicate rows, and exact and approximate searches."""
