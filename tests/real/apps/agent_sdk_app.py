"""Claude's Agent SDK, which starts a Claude Code of its own."""

import asyncio

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query


async def main():
    options = ClaudeAgentOptions(allowed_tools=["Bash"], permission_mode="acceptEdits")
    async for message in query(prompt="Change old to new in a.txt.", options=options):
        if isinstance(message, ResultMessage):
            print(message.result)


asyncio.run(main())
