"""What people have told a project, kept in SQLite. Nothing here loads the model, or Numba."""
