"""Chat templates: a conversation becomes one prompt, in which users' text stays text."""
