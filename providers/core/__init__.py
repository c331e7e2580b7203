"""What every other part speaks: requests, events, errors, steps and the store."""
