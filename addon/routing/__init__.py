"""Finds a request's provider, and another when that one fails."""
