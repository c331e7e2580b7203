"""Tells what an agent puts into the user's turn from the user's own words."""

import re

# Only these count, since people write their prompts in tags too.
_AGENTS_TAGS = (
    "system-reminder",
    "system_reminder",
    "available-deferred-tools",
    "local-command-caveat",
    "ide_opened_file",
    "ide_selection",
    "environment_context",
    "user_instructions",
    "recommended_plugins",
    "turn_aborted",
    "subagent_notification",
    "skill",
    "environment_details",
    "session_context",
    "current_datetime",
)
_CONTEXT = re.compile(
    rf"\s*(?:<({'|'.join(_AGENTS_TAGS)})>.*?</\1>|# AGENTS\.md instructions.*?</INSTRUCTIONS>)\s*", re.DOTALL
)


def split_context(text: str) -> tuple[str, str]:
    """The agent's context at the start of a user's text, and the rest."""
    end = 0
    while found := _CONTEXT.match(text, end):
        end = found.end()
    return text[:end], text[end:]
