"""Models that only write text: templates, dialects, and reading their output."""
