"""Reading and writing users' files. Nothing here knows of a project's state."""
