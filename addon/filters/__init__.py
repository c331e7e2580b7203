"""Users' own Python, which sees each matching call as the neutral request and its events."""
