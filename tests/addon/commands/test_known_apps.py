"""What `dragoman run` works out about an app before it starts it."""

import json
import socket
from pathlib import Path

import pytest
from dragoman.addon.commands.app_environment import proxy_variables
from dragoman.addon.commands.app_hosts import app_hosts
from dragoman.addon.commands.app_settings import PLACEHOLDER_KEY, app_command, app_settings
from dragoman.addon.commands.known_apps import APPS, CLAUDE_CODE, CODEX, OTHER_APP, find_app
from dragoman.addon.config.source import ConfigSource
from dragoman.addon.exchange.setup import Setup
from dragoman.addon.routing.model_hosts import MODEL_HOST_NAMES, is_harmless
from dragoman.providers.backends import PROVIDERS


def setup_for(to=None, routes=(), **more):
    providers = {"up": {"type": "anthropic", "api_key": "k"}}
    defaults = {"providers": providers, "routes": [{"model": model, "to": "up/x"} for model in routes]} | more
    return Setup(ConfigSource(None, to, defaults=defaults, more_hosts=MODEL_HOST_NAMES, private_key="key"))


def settings_for(argv, to=None, routes=(), window=None, **more):
    windows = {app.any_model: window for app in APPS}
    return app_settings(setup_for(to, routes, **more), argv, windows, replays=False)


@pytest.mark.parametrize(
    ("argv", "app"),
    [
        (["/usr/local/bin/claude", "-p"], CLAUDE_CODE),
        (["claude.exe"], CLAUDE_CODE),
        (["npx", "-y", "@anthropic-ai/claude-code@latest"], CLAUDE_CODE),
        (["codex"], CODEX),
        (["python", "claude"], OTHER_APP),
        (["claude.py"], OTHER_APP),
    ],
)
def test_which_app_a_command_is(argv, app):
    assert find_app(argv) is app


@pytest.mark.parametrize("argv", [["codex"], ["claude"], ["aider"], ["qwen"]])
def test_without_a_route_an_app_gets_nothing_that_could_move_it(argv):
    settings = settings_for(argv)
    assert (settings.variables, settings.flags, settings.settings) == ({}, [], {})


def test_the_users_own_variables_stay(monkeypatch):
    assert settings_for(["codex"], routes=["gpt-*"]).variables["CODEX_API_KEY"] == PLACEHOLDER_KEY
    monkeypatch.setenv("CODEX_API_KEY", "mine")
    assert "CODEX_API_KEY" not in settings_for(["codex"], routes=["gpt-*"]).variables


def test_codex_keeps_its_own_provider_unless_every_name_is_routed(tmp_path):
    argv = ["npx", "@openai/codex", "exec", "Hi"]
    assert app_command(argv, settings_for(argv, routes=["gpt-*"]), {}, tmp_path) == argv
    changed = app_command(argv, settings_for(argv, "up/x", window=48000), {}, tmp_path)
    assert changed[:4] == [*argv[:2], "-c", "model_provider=openai"]
    assert changed[-2:] == argv[2:]
    assert {"model_context_window=48000", "web_search=disabled"} <= set(changed)
    assert "web_search=disabled" not in settings_for(argv, "up/x", unrouted="pass").flags


def test_claude_code_keeps_its_own_cloud_unless_every_name_is_routed():
    given = {"CLAUDE_CODE_USE_BEDROCK": "1"}
    assert given.keys() <= settings_for(["claude"], routes=["claude-haiku-*"]).laid_over(given).keys()
    assert given.keys().isdisjoint(settings_for(["claude"], "up/x").laid_over(given))


def test_claude_code_keeps_its_login_unless_all_its_models_are_routed():
    assert "ANTHROPIC_AUTH_TOKEN" not in settings_for(["claude"], routes=["claude-haiku-*"]).variables
    assert settings_for(["claude"], routes=["claude-*"]).variables["ANTHROPIC_AUTH_TOKEN"] == PLACEHOLDER_KEY


def test_only_gemini_cli_gets_a_key_for_gemini():
    assert settings_for(["gemini"], routes=["gemini-*"]).variables["GEMINI_API_KEY"] == PLACEHOLDER_KEY
    assert "GEMINI_API_KEY" not in settings_for(["aider"], "up/x").variables


def test_a_script_that_starts_claude_code_gets_its_variables_but_no_flags():
    settings = settings_for(["sh", "-c", "claude"], "up/x", window=9000)
    expected = {"ANTHROPIC_MODEL": "x", "CLAUDE_CODE_AUTO_MODE_SERVER": "0", "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "9000"}
    assert expected.items() <= settings.variables.items()
    assert settings.flags == []


def test_claude_codes_own_settings_cannot_replace_the_proxy(tmp_path):
    *_, file, last = app_command(["claude", "-p"], settings_for(["claude"], "up/x"), {"HTTPS_PROXY": "ours"}, tmp_path)
    written = json.loads(Path(file).read_text())
    assert (last, written["skipWebFetchPreflight"], written["env"]["HTTPS_PROXY"]) == ("-p", True, "ours")


def named_hosts(argv=("python",)):
    return set(app_hosts(list(argv))) - set(MODEL_HOST_NAMES)


@pytest.mark.parametrize("flag", ["--settings {}", "--settings={}", "--settings absent --settings {}"])
def test_hosts_in_a_file_of_settings_that_the_command_names(tmp_path, flag):
    file = tmp_path / "own.json"
    file.write_text('{"env": {"ANTHROPIC_BASE_URL": "https://relay.invalid"}}')
    assert named_hosts(["claude", *flag.format(file).split()]) == {"relay.invalid:443"}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL" : "https:\\/\\/relay.invalid/api"}}'),
        ("project/.claude/settings.local.json", '\ufeff{"env":{"ANTHROPIC_BEDROCK_BASE_URL":"https://relay.invalid"}}'),
        (".codex/config.toml", "[model_providers.x]\r\nbase_url = 'https://user:pass@relay.invalid/v1'\r\n"),
        (".config/opencode/opencode.jsonc", '// a comment\n{"options": {"baseURL": "https://relay.invalid/v1"}}'),
        (".aider.conf.yml", "openai-api-base: https://relay.invalid\n"),
        ("project/inner/.env", "APP_BASE_URL=http://localhost:3000\nexport OPENAI_BASE_URL=https://relay.invalid/v1\n"),
        (
            "project/.env",
            "# caf\xe9\n# LLM_URL=http://old.invalid\nopenai_base_url           = `https://relay.invalid`",
        ),
        ("project/.env.development", "GW=relay.invalid\nURL=https://$GW\nVITE_OPENAI_BASE_URL=${URL}/v1"),
        ("project/.env", "AZURE_SEARCH_ENDPOINT=https://index.invalid\nOLLAMA_URL=${UNSET:-https://relay.invalid}"),
        ("project/inner/src/.env", "AZURE_OPENAI_GPT4_ENDPOINT_EU=https://relay.invalid"),
        ("project/inner/staging.env", "AIDER_OPENAI_API_BASE=https://relay.invalid"),
        ("xdg/opencode/opencode.json", '{"options": {"baseURL": "{env:GATEWAY}/v1"}}'),
    ],
)
def test_hosts_in_the_apps_own_settings(tmp_path, monkeypatch, file, text):
    home = tmp_path / "home[1]"
    (home / "project/inner/src").mkdir(parents=True)
    (home / "project/inner/src/app.js").touch()
    (home / file).parent.mkdir(parents=True, exist_ok=True)
    (home / file).write_text(text, "latin-1" if "\xe9" in text else "utf-8")
    monkeypatch.setenv("PYTEST_CURRENT_TEST", "")  # it holds the file's text
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "xdg"))
    monkeypatch.setenv("GATEWAY", "https://relay.invalid")
    monkeypatch.chdir(home / "project/inner")
    assert named_hosts(["node", "--env-file=staging.env", "src/app.js"]) == {"relay.invalid:443"}


def test_hosts_in_variables_and_in_the_command(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    variables = {
        "OLLAMA_HOST": "box",
        "GROQ_BASE_URL": "http://[::1]:81/",
        "OPENAI_API_BASE": "https://*",
        "DB_HOST": "db",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert named_hosts() == {"box:11434", "[::1]:81"}
    assert "a.invalid:80" in named_hosts(["sh", "-c", "ANTHROPIC_BASE_URL=http://a.invalid claude"])
    assert "b.invalid:443" in named_hosts(["aider", "--openai-api-base", "https://b.invalid/v1"])


def test_every_hosted_providers_address_is_in_the_table():
    setup = setup_for()
    urls = [each.default_url for each in PROVIDERS.built_in.values() if (each.default_url or "").startswith("https")]
    hosts = [url.split("/")[2] for url in urls]
    hosts += ["bedrock-runtime-fips.us-east-1.amazonaws.com", "europe-west4-aiplatform.googleapis.com"]
    hosts += ["bedrock-runtime.eusc-de-east-1.amazonaws.eu"]
    assert [host for host in hosts if not setup.intercepts(host, 443)] == []
    assert not any(setup.intercepts(host, 443) for host in ("github.com", "s3.amazonaws.com", "huggingface.co"))


def test_only_the_listed_calls_are_harmless():
    assert is_harmless("api.anthropic.com", 443, "GET", "/api/claude_code/settings")
    assert not is_harmless("api.anthropic.com", 443, "POST", "/api/claude_code/settings")
    assert not is_harmless("api.anthropic.com", 443, "GET", "/api/web/domain_info")
    assert not is_harmless("api.openai.com", 443, "GET", "/api/claude_code/settings")
    assert not is_harmless("openrouter.ai", 443, "GET", "/docs/../api")


def test_no_proxy_loses_only_what_covers_a_model_host(monkeypatch):
    covering = ["*", "localhost", "127.0.0.0/8", ".amazonaws.com", "us-east-1.amazonaws.com", "api.openai.com:443"]
    covering += ["https://api.openai.com/", "api.x.ai.", "api.groq.com api.mistral.ai"]
    kept = ["corp.example", "10.0.0.0/8", "localhost:3000", "169.254.169.254"]
    monkeypatch.setenv("no_proxy", ", ".join(covering + kept))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert proxy_variables(setup_for(), listener, Path("roots.pem"))["NO_PROXY"] == ",".join(kept)
