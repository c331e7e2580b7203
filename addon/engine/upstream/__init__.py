"""Towards the provider: Dragoman's own HTTP client, with connections that all callers share."""
