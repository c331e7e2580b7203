"""Bytes on the wire: framings and JSON."""
