"""Ids for the replies, items and calls that the proxy makes."""

import os


def new_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()
