"""The labeling page: a Flask application behind Waitress, with plain JavaScript modules in ``static``."""
