"""Triton's generate and infer formats."""
