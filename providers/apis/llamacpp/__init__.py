"""llama-server's own format, for prompts."""
