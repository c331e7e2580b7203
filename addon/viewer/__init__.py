"""What `show` and `view` make of a record."""
