"""The page of `dragoman view`: its files, its data and its server."""
