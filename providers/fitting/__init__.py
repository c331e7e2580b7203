"""Fits a request to its model's quirks, before any encoder sees it."""
