"""The command line. Each command is imported only when it runs."""

import argparse
import importlib.metadata
import logging
import os
import secrets
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .config.source import ConfigSource
    from .exchange.setup import Setup


class _Help(NamedTuple):
    about: str
    examples: list[str]

    def parser_options(self) -> dict[str, Any]:
        return {
            "description": self.about,
            "epilog": "\n  ".join(["example:", *self.examples]),
            "formatter_class": argparse.RawDescriptionHelpFormatter,
        }


_PROGRAM = _Help(
    "Translates OpenAI's and Anthropic's APIs for other providers.",
    ["dragoman demo", "dragoman run --to anthropic/claude-sonnet-4-6 -- python app.py"],
)
_COMMANDS = {
    "serve": _Help(
        "Run the proxy: one port is both a base URL and an HTTPS_PROXY.",
        ["dragoman serve --to anthropic/claude-sonnet-4-6", "dragoman serve --config mitm.conf --record calls.jsonl"],
    ),
    "run": _Help(
        "Run an unmodified app behind a proxy of its own.",
        [
            "dragoman run --to anthropic/claude-sonnet-4-6 -- python app.py",
            "dragoman run --to bedrock/MODEL -- claude",
            "dragoman run --record calls.jsonl -- codex",
        ],
    ),
    "demo": _Help("Show one request's four messages. It needs no key and no network.", ["dragoman demo"]),
    "check": _Help(
        "Validate the configuration and print its routes. An error exits with 2.",
        ["dragoman check -c mitm.conf", "dragoman check --live", "dragoman check --live ollama/qwen3"],
    ),
    "explain": _Help(
        "Print what a request would become, and send nothing.",
        ["dragoman explain request.json", "dragoman explain --url /team/blue/v1/chat/completions request.json"],
    ),
    "show": _Help(
        "List a record's calls by conversation, and print one: the last, unless a number is given.",
        [
            "dragoman show --list calls.jsonl",
            "dragoman show --new calls.jsonl 3",
            "dragoman show calls.jsonl 3 --raw",
            "dragoman show --list --json calls.jsonl | jq .cost",
            "dragoman show --export calls.jsonl | jq -r .request.body",
        ],
    ),
    "rerun": _Help(
        "Send recorded calls to another model, and compare the answers. A failed call exits with 1.",
        [
            "dragoman rerun --to anthropic/claude-haiku-4-5 calls.jsonl",
            "dragoman rerun --to ollama/qwen3 --record again.jsonl calls.jsonl 3 4",
        ],
    ),
    "usage": _Help(
        "Add up the tokens and cost in records or JSON logs.",
        ["dragoman usage calls.jsonl", "dragoman usage --by caller --json dragoman.log dragoman.log.1"],
    ),
    "view": _Help(
        "Show a record's conversations in a browser, and follow the file as it grows.",
        ["dragoman view calls.jsonl", "dragoman view calls.jsonl --output calls.html"],
    ),
    "script": _Help(
        "Print the addon's path, for mitmdump, mitmproxy and mitmweb.",
        ['mitmdump -s "$(dragoman script)" --set dragoman_config=mitm.conf'],
    ),
}


def _positive_number(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("should be a whole number, from 1")
    return int(text)


def _add_config_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-c", "--config", metavar="FILE", help="default: $DRAGOMAN_CONFIG, else ./mitm.conf, else your own")
    add("--to", metavar="PROVIDER/MODEL", help="send every model there")


def _add_proxy_flags(parser: argparse.ArgumentParser, default_address: str) -> None:
    add = parser.add_argument
    add("--listen", metavar="HOST:PORT", help=f"default: {default_address}")
    add("--intercept", metavar="HOST", action="append", default=[], help="open TLS for this host too; may be repeated")
    add("--workers", metavar="N", type=_positive_number, default=1, help="processes that share the port (serve only)")
    add("--record", metavar="FILE", type=Path, help="append each call's four messages")
    add("--replay", metavar="FILE", type=Path, help="answer from a record, and call no provider")
    add("--web", action="store_true", help="show the flows in mitmweb")
    add("--log-file", metavar="FILE", type=Path, help="append the log here, in place of standard error")
    add("--log-format", choices=("text", "json"), help="default: text")
    add("--log-prompts", action="store_true", help="log the start of each request's body")
    add("-q", "--quiet", action="store_true", help="log only warnings and errors")


def _add_explain_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("request", metavar="REQUEST.json", type=Path, help="the request's body; - reads standard input")
    add("--url", help="its path, or a whole address to intercept; by default the body tells the endpoint")
    add("-H", "--header", metavar="'NAME: VALUE'", action="append", default=[])


def _add_show_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", type=Path)
    add("number", metavar="NUMBER", type=_positive_number, nargs="?")
    add("--list", action="store_true", help="only list the calls")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="list the calls as JSON, one a line, without their bodies")
    form("--new", action="store_true", help="print only what the call added to its conversation, and the reply")
    form("--raw", action="store_true", help="print bodies as they were, and every event of a stream")
    form("--export", action="store_true", help="print the calls with whole bodies, as lines of version 1")


def _add_rerun_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", type=Path)
    add("numbers", metavar="NUMBER", type=_positive_number, nargs="*", help="default: every call")
    add("--record", metavar="NEW", type=Path, help="append the new calls, each with the first answer")
    add("-y", "--yes", action="store_true", help="do not ask before a large run")


def _add_usage_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", type=Path, nargs="+")
    add("--by", choices=("caller", "model", "day"), default="model", help="default: model")
    add("--json", action="store_true", help="print one object a line")


def _add_view_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path)
    add = parser.add_mutually_exclusive_group().add_argument
    add("-o", "--output", metavar="PAGE.html", type=Path, help="write one page that stands alone, and serve nothing")
    add("--port", type=_positive_number, default=0, help="on 127.0.0.1; default: a free one")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dragoman", **_PROGRAM.parser_options())
    parser.add_argument("--version", action="version", version=importlib.metadata.version("dragoman"))
    subparsers = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)
    commands = {
        name: subparsers.add_parser(name, help=texts.about, allow_abbrev=False, **texts.parser_options())
        for name, texts in _COMMANDS.items()
    }
    for name in ("serve", "run", "check", "explain", "rerun"):
        _add_config_flags(commands[name])
    _add_proxy_flags(commands["serve"], "`listen`, else 127.0.0.1:8080")
    _add_proxy_flags(commands["run"], "a free port on loopback")
    commands["run"].add_argument("command", metavar="-- COMMAND...", nargs=argparse.REMAINDER)
    commands["check"].add_argument(
        "--live",
        nargs="*",
        metavar="MODEL",
        help="try these routes or PROVIDER/MODELs for real, by default all, for a few cents; a failure exits with 1",
    )
    _add_explain_flags(commands["explain"])
    _add_show_flags(commands["show"])
    _add_view_flags(commands["view"])
    _add_rerun_flags(commands["rerun"])
    _add_usage_flags(commands["usage"])
    return parser


def _parse_arguments() -> argparse.Namespace:
    parser = _parser()
    args = parser.parse_args()
    if args.name == "run":
        if args.command[:1] == ["--"]:
            del args.command[0]
        if not args.command:
            parser.error("run needs a command, as in: dragoman run -- python app.py")
        if args.workers > 1:
            parser.error("run has one worker; --workers is for serve")
    if args.name == "rerun" and not args.to:
        parser.error("rerun needs --to PROVIDER/MODEL")
    return args


def _setup(args: argparse.Namespace) -> "Setup":
    """For a command that starts no proxy."""
    from .config.source import ConfigSource
    from .exchange.setup import Setup

    return Setup(ConfigSource(ConfigSource.find(args.config), args.to, offline=args.name == "explain"))


def _make_private(source: "ConfigSource", args: argparse.Namespace) -> None:
    """For `run`, whose port belongs to one app."""
    from .commands.app_hosts import app_hosts
    from .commands.consent import require_consent
    from .config.document import ConfigError
    from .config.source import FOLDERS_FILE, named_file, users_folder

    try:
        folder = Path.cwd()
    except FileNotFoundError:
        raise ConfigError("The current folder no longer exists.") from None
    if source.path == FOLDERS_FILE and not named_file(args.config) and folder != users_folder():
        source.agreed = require_consent(FOLDERS_FILE)
    source.overrides |= {"listen": "127.0.0.1:0", "allow_anonymous": False}
    source.private_key = secrets.token_hex(16)
    source.more_hosts += app_hosts(args.command)


def _proxy_setup(args: argparse.Namespace) -> "Setup":
    from .config.document import ConfigError
    from .config.patterns import parse_listen
    from .config.source import ConfigSource
    from .exchange.setup import Setup

    source = ConfigSource(ConfigSource.find(args.config), args.to, offline=bool(args.replay))
    log = {"format": args.log_format, "prompts": args.log_prompts, "level": args.quiet and "warning"}
    source.overrides["log"] = {name: value for name, value in log.items() if value}
    source.more_hosts += args.intercept
    if args.name == "run":
        _make_private(source, args)
    if args.listen:
        try:
            parse_listen(args.listen)
        except ValueError as error:
            raise ConfigError(f"--listen {error}") from None
        source.overrides["listen"] = args.listen
    return Setup(source)


def _start_proxy(args: argparse.Namespace) -> int:
    setup = _proxy_setup(args)  # first, so that a mistake is told without waiting for mitmproxy to load

    from .commands.proxy import Launch
    from .commands.run import run
    from .commands.serve import serve
    from .config.document import ConfigError
    from .observe.log_output import LogFile

    launch = Launch(args.record, args.replay, args.web)
    if args.log_file:
        try:
            launch.log = LogFile(args.log_file)
        except OSError as error:
            raise ConfigError(f"--log-file: {args.log_file} cannot be written: {error.strerror}") from None
    if args.name == "run":
        return run(setup, launch, args.command)
    return serve(setup, launch, args.workers)


def _dispatch(args: argparse.Namespace) -> int:
    match args.name:
        case "demo":
            from .commands.demo import demo

            return demo()
        case "rerun":
            from .commands.rerun import rerun

            return rerun(_setup(args), args.file, args.numbers, args.record, asks=not args.yes)
        case "usage":
            from .commands.usage import usage

            return usage(args.files, args.by, compact=args.json)
        case "show" if args.export:
            from .commands.show import export

            return export(args.file, args.number)
        case "show":
            from .commands.show import show

            return show(args.file, args.number, only_list=args.list, compact=args.json, new=args.new, raw=args.raw)
        case "view":
            from .commands.view import serve_page, write_page

            return write_page(args.file, args.output) if args.output else serve_page(args.file, args.port)
        case "check" if args.live is not None:
            from .commands.live_check import check_live

            return check_live(_setup(args), args.live)
        case "check":
            from .commands.check import check

            return check(_setup(args))
        case "explain":
            from .commands.explain import explain

            logging.getLogger("dragoman").setLevel(logging.ERROR)
            return explain(_setup(args), args.request, args.url, args.header)
        case _:
            return _start_proxy(args)


def main() -> int:
    args = _parse_arguments()
    if args.name == "script":
        print(Path(__file__).with_name("script.py"))
        return 0
    terminal: Any = sys.stdout
    if hasattr(terminal, "reconfigure"):
        terminal.reconfigure(errors="backslashreplace")  # a prompt may hold what its encoding lacks

    from .config.document import ConfigError
    from .observe.secrets import printable

    try:
        return _dispatch(args)
    except ConfigError as error:
        print(printable(str(error)), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
