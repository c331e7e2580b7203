"""mitmproxy's own options, as the `mitmproxy` key of mitm.conf gives them."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mitmproxy.addonmanager import Loader
from mitmproxy.exceptions import OptionsError
from mitmproxy.options import Options
from mitmproxy.proxy.mode_specs import ProxyMode

from ...providers.core.registry import suggestion
from ...providers.core.settings import listed
from .document import Document

type OptionValues = dict[str, str | list[str] | None]


def option_specs(given: OptionValues) -> list[str]:
    """In the form of `--set`."""
    specs: list[str] = []
    for name, value in given.items():
        if value is None or value == []:
            specs.append(name)
        else:
            specs += [f"{name}={each}" for each in listed(value)]
    return specs


def _every_option() -> Options:
    from mitmproxy.addons import default_addons
    from mitmproxy.tools.web.webaddons import WebAddon, WebAuth

    options = Options()
    addons: list[Any] = [*default_addons(), WebAddon(), WebAuth()]
    for addon in addons:
        if hasattr(addon, "load"):
            addon.load(Loader(SimpleNamespace(options=options)))
    return options


def _find_scripts(scripts: list[str], document: Document) -> list[str]:
    paths = [document.folder / Path(script).expanduser() for script in scripts]
    for path in paths:
        if not path.is_file():
            raise document.error(("mitmproxy", "scripts"), f"there is no file {path}")
    return [str(path) for path in paths]


def check_options(given: OptionValues, document: Document) -> None:
    """Also makes the paths of scripts start at the file's folder."""
    options: Any = Options()
    if not all(name in options for name in given):
        options = _every_option()
    if given.get("scripts") and document.path:
        given["scripts"] = _find_scripts(listed(given["scripts"]), document)
    for name, value in given.items():
        if name in ("listen_host", "listen_port"):
            raise document.error(("mitmproxy", name), "use `listen` at the top level instead")
        if name not in options and "scripts" not in given:  # a script may bring options of its own
            raise document.error(("mitmproxy", name), f"unknown option; {suggestion(name, sorted(options.keys()))}")
        try:
            options.set(*option_specs({name: value}), defer=True)
            if name == "mode":
                for mode in options.mode:
                    ProxyMode.parse(mode)
        except (OptionsError, ValueError) as error:
            raise document.error(("mitmproxy", name), str(error)) from None
