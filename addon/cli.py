"""The command line. Each command is imported only when it runs."""

import argparse
import importlib.metadata
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .config.setup import Setup

_COMMANDS = {
    "serve": (
        "Run the proxy: one port is both a base URL and an HTTPS_PROXY.",
        "dragoman serve --to anthropic/claude-sonnet-4-5\ndragoman serve --config mitm.conf --record calls.jsonl",
    ),
    "run": (
        "Run an unmodified app behind a proxy of its own.",
        "dragoman run --to anthropic/claude-sonnet-4-5 -- python app.py",
    ),
    "demo": ("Show one request's four messages. It needs no key and no network.", "dragoman demo"),
    "check": ("Validate the configuration and print its routes. A fault exits with 2.", "dragoman check -c mitm.conf"),
    "explain": (
        "Print what a request would become, and send nothing.",
        "dragoman explain request.json\ndragoman explain --url /team/blue/v1/chat/completions request.json",
    ),
    "show": (
        "List the calls in a record, and print one: the last, unless a number is given.",
        "dragoman show calls.jsonl\ndragoman show calls.jsonl 3 --raw",
    ),
    "script": (
        "Print the addon's path, for mitmdump, mitmproxy and mitmweb.",
        'mitmdump -s "$(dragoman script)" --set dragoman_config=mitm.conf',
    ),
}


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("should be a whole number, from 1")
    return int(text)


def _described(about: str, examples: str) -> dict[str, Any]:
    epilog = "example:\n  " + examples.replace("\n", "\n  ")
    return {"description": about, "epilog": epilog, "formatter_class": argparse.RawDescriptionHelpFormatter}


def _parser() -> argparse.ArgumentParser:
    about = "Translates OpenAI's API for other providers."
    parser = argparse.ArgumentParser("dragoman", **_described(about, f"dragoman demo\n{_COMMANDS['run'][1]}"))
    parser.add_argument("--version", action="version", version=importlib.metadata.version("dragoman"))
    choices = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)
    sub = {
        name: choices.add_parser(name, help=texts[0], allow_abbrev=False, **_described(*texts))
        for name, texts in _COMMANDS.items()
    }
    for name in ("serve", "run", "check", "explain"):
        add = sub[name].add_argument
        add("-c", "--config", metavar="FILE", help="default: $DRAGOMAN_CONFIG, else ./mitm.conf, else the environment")
        add("--to", metavar="PROVIDER/MODEL", help="send every model there")
    for name, usual in (("serve", "`listen`, else 127.0.0.1:8080"), ("run", "a free port on loopback")):
        add = sub[name].add_argument
        add("--listen", metavar="HOST:PORT", help=f"default: {usual}")
        add("--workers", metavar="N", type=_count, default=1, help="processes that share the port (serve only)")
        add("--record", metavar="FILE", type=Path, help="append each call's four messages")
        add("--replay", metavar="FILE", type=Path, help="answer from a record, and call no provider")
        add("--web", action="store_true", help="show the flows in mitmweb")
        add("--log-format", choices=("text", "json"), help="default: text")
        add("--log-prompts", action="store_true", help="log the start of each request's body")
        add("-q", "--quiet", action="store_true", help="log only warnings and errors")
    sub["run"].add_argument("command", metavar="-- COMMAND...", nargs=argparse.REMAINDER)
    add = sub["explain"].add_argument
    add("request", metavar="REQUEST.json", type=Path, help="the request's body; - reads standard input")
    add("--url", help="its path, or a whole address to intercept; by default the body tells the endpoint")
    add("-H", "--header", metavar="'NAME: VALUE'", action="append", default=[])
    add = sub["show"].add_argument
    add("file", metavar="FILE", type=Path)
    add("number", metavar="NUMBER", type=_count, nargs="?")
    add("--list", action="store_true", help="only list the calls")
    add("--raw", action="store_true", help="print bodies as they were, and every event of a stream")
    return parser


def _setup(args: argparse.Namespace) -> "Setup":
    from .config.document import ConfigError
    from .config.patterns import parse_listen
    from .config.setup import ConfigSource, Setup

    given = vars(args)
    source = ConfigSource(
        ConfigSource.find(args.config), args.to, offline=args.name == "explain" or bool(given.get("replay"))
    )
    log = {
        "format": given.get("log_format"),
        "prompts": given.get("log_prompts"),
        "level": given.get("quiet") and "warning",
    }
    source.overrides["log"] = {name: value for name, value in log.items() if value}
    if args.name == "run":  # the app knows no client key, and the port is its own
        from .commands.run import base_url_hosts

        source.overrides |= {"listen": "127.0.0.1:0", "client_keys": [], "allow_anonymous": False}
        source.defaults["intercept"] = ["api.openai.com", *base_url_hosts().values()]
    if given.get("listen"):
        try:
            parse_listen(args.listen)
        except ValueError as error:
            raise ConfigError(f"--listen {error}") from None
        source.overrides["listen"] = args.listen
    return Setup(source)


def _dispatch(args: argparse.Namespace) -> int:
    match args.name:
        case "demo":
            from .commands.demo import demo

            return demo()
        case "show":
            from .commands.show import show

            return show(args.file, args.number, args.list, args.raw)
        case "check":
            from .commands.check import check

            return check(_setup(args))
        case "explain":
            from .commands.explain import explain

            logging.getLogger("dragoman").setLevel(logging.ERROR)
            return explain(_setup(args), args.request, args.url, args.header)
        case _:
            setup = _setup(args)
            from .commands.proxy import Launch
            from .commands.run import run
            from .commands.serve import serve

            launch = Launch(args.record, args.replay, args.web)
            return run(setup, launch, args.command) if args.name == "run" else serve(setup, launch, args.workers)


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    if args.name == "script":
        print(Path(__file__).with_name("script.py"))
        return 0
    if args.name == "run":
        args.command = args.command[args.command[:1] == ["--"] :]
        if not args.command:
            parser.error("run needs a command, as in: dragoman run -- python app.py")
        if args.workers > 1:
            parser.error("run has one worker; --workers is for serve")
    terminal: Any = sys.stdout
    if hasattr(terminal, "reconfigure"):
        terminal.reconfigure(errors="backslashreplace")  # a prompt may hold what its encoding lacks
    from .config.document import ConfigError
    from .observe.secrets import printable

    try:
        return _dispatch(args)
    except ConfigError as fault:
        print(printable(str(fault)), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
