"""The rules of mitm.conf: what they match, and what they edit."""
