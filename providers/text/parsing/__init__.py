"""Reads calls and reasoning out of a model's text."""
