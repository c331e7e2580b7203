"""Finds a model's dialect from its chat template."""
