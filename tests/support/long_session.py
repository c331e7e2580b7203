"""An agent's long session, recorded through the real proxy, with all that a reader of the viewer may trip over."""

from .fakes import claude, claude_error, claude_events, use
from .offline import result, system, user
from .process import claude_at, serving
from .upstream import as_events

BIG_NUMBER = 1234567890123456789
FILES = ("north.py", "east.py", "south.py")
RULES = "It is 12:01.\n" + "".join(f"Rule {number}: be careful.\n" for number in range(100)) + "Budget: 90 steps"
TAGGED = "<task>\n" + "Mend the cart, whose total is wrong. " * 8 + "\n</task>"
REMINDER = "<system-reminder>" + "The agent says this by itself. " * 12 + "</system-reminder>"
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
SIDE_CALLS = 210


class Agent:
    def __init__(self, client, upstream, *history, model="m", **headers):
        self.client, self.upstream, self.history, self.model = client, upstream, list(history), model
        self.headers = {name.replace("_", "-"): value for name, value in headers.items()}

    def send(self, reply, **fields):
        self.upstream.play(reply)
        body = {"model": self.model, "messages": self.history, "tools": TOOLS, **fields}
        return self.client.post("/v1/chat/completions", json=body, headers=self.headers)

    def answer(self, *blocks, stop=None):
        reply = self.send(claude(*blocks, stop=stop))
        assert reply.status_code == 200, reply.text
        self.history.append(reply.json()["choices"][0]["message"])

    def read(self, step, output=None, **arguments):
        self.answer(f"Step {step}.", use("read", {"path": f"module_{step}.py", **arguments}, f"toolu_400_{step}"))
        self.history.append(result(f"toolu_400_{step}", output or f"line of {step}\n" * 12))


def _main_conversation(client, upstream):
    """Calls 2 to 64."""
    session = {"x_claude_code_session_id": "s"}
    agent = Agent(client, upstream, system(RULES), user(f"{REMINDER}\n{TAGGED}"), **session)
    agent.answer(*(use("read", {"path": name}, f"toolu_{name[0]}") for name in FILES))  # 2
    agent.history += [result(f"toolu_{name[0]}", f"inside {name}") for name in (FILES[2], *FILES[:2])]
    agent.read(3, "\x1b[31mFAILED\x1b[0m test_total \x1b]8;;file:///a\x1b\\cart\x1b]8;;\x1b\\", inode=BIG_NUMBER)
    agent.read(4)
    agent.history[0] = system(RULES.replace("12:01", "12:07").replace("90 steps", "80 steps"))
    for step in range(5, 34):
        agent.read(step)
    agent.answer("I was about to", stop="max_tokens")  # 34
    agent.history.append(user("Go on."))
    for step in range(35, 41):
        agent.read(step)
    scout = Agent(client, upstream, system(RULES), user("Look around"), x_claude_code_agent_id="scout", **session)
    scout.read(41)
    scout.send(claude_error(400, "the prompt is too long", "invalid_request_error"))  # 42
    agent.history[1:] = [user("A summary of what went before")]
    for step in range(43, 64):
        agent.read(step)
    agent.answer("The cart is mended.")


def _edited_chat(client, upstream):
    """Calls 65 to 69. The last one's stream breaks, so its tokens are estimated."""
    chat = Agent(client, upstream, model="gpt-nickname")
    for question, answer in (("Name a bird", "Wren"), ("A bigger one", "Heron"), ("Bigger still", "Ostrich")):
        chat.history.append(user(question))
        chat.answer(answer)
    chat.history[2:] = [user("A smaller one")]
    chat.answer("Goldcrest")
    chat.history.append(user("Where does it live?"))
    chat.send(as_events(claude_events("In the woods of the north")[:-4], end="drop"), stream=True)


def record_session(folder, upstream):
    """Line 70 is torn. Many conversations of one call follow it."""
    path = folder / "calls.jsonl"
    config = claude_at(upstream)
    config["routes"].append({"model": "gpt-*", "to": "up/claude-sonnet-4-5"})
    with serving(folder, config, "--record", path) as proxy, proxy.http() as client:
        client.post("/v1/messages/count_tokens", json={"model": "unrouted", "messages": [user("Hi")]})
        _main_conversation(client, upstream)
        _edited_chat(client, upstream)
        for number in range(SIDE_CALLS + 1):
            Agent(client, upstream, user(f"Label item {number}")).answer("Labelled")
    lines = path.read_text().splitlines(keepends=True)
    lines[69] = lines[69][:100] + "\n"
    path.write_text("".join(lines))
    return path
