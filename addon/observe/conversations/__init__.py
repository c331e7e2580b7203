"""Reads a record as conversations: what each call added, what it cost, and what went wrong."""
