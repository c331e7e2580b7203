"""Unmodified Node apps, on the npm `openai` package, under `dragoman run`."""

import json

import pytest
from support.fakes import claude, use
from support.process import HOST, claude_at, command, write_config
from support.servers import installed, program
from support.upstream import Upstream, as_json

pytestmark = pytest.mark.real

HELPERS = """
const client = new (require("openai"))();
const messages = [{ role: "user", content: "Hi" }];
const forecast = (text) => `rain in ${JSON.parse(text).city}`;
const weather = { name: "weather", parameters: { type: "object" }, function: forecast };
(async () => {
  const tools = [{ type: "function", function: weather }];
  console.log(await client.chat.completions.runTools({ model: "m", messages, tools, stream: true }).finalContent());
  console.log(await client.chat.completions.stream({ model: "m", messages }).finalContent());
  console.log((await client.responses.stream({ model: "m", input: "Hi" }).finalResponse()).output[0].content[0].text);
})();
"""


def run(config, script, scheme="https", **env):
    env |= {"NODE_PATH": str(installed("node/node_modules")), "OPENAI_BASE_URL": f"{scheme}://{HOST}/v1"}
    return command("run", "--config", config, "--", program("node"), "-e", script, env=env)


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_the_sdks_stream_helpers(tmp_path, stand_in, scheme):
    stand_in.play(claude(use("weather", {"city": "Oslo"})), claude("one"), claude("two"), claude("three"))
    done = run(write_config(tmp_path, claude_at(stand_in)), HELPERS, scheme)
    assert (done.stdout, done.returncode) == ("one\ntwo\nthree\n", 0), done.stderr
    assert b"rain in Oslo" in stand_in.asked[1].body


def test_other_requests_reach_their_own_host_and_port(tmp_path, stand_in, private_ca):
    with Upstream(private_ca.server) as intercepted, Upstream(private_ca.server) as other:
        intercepted.play(as_json("passed on"))
        other.play(as_json("direct"))
        urls = [f"https://localhost:{each.port}/page" for each in (intercepted, other)]
        script = f"""(async () => {{
          for (const url of {json.dumps(urls)}) console.log(await (await fetch(url)).json());
          require("https").get("{urls[0]}", (reply) => reply.pipe(process.stdout));
        }})()"""
        config = write_config(tmp_path, claude_at(stand_in, intercept=[f"localhost:{intercepted.port}"]))
        done = run(config, script, SSL_CERT_FILE=private_ca.ca)
    assert done.stdout == 'passed on\ndirect\n"passed on"' and "0 calls translated, 2 forwarded." in done.stderr
