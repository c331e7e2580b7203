"""Towards the caller: the two fronts, forwarding of untranslated requests, and tunnels."""
