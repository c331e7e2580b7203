"""Works out, from the rows of known_apps.py, the variables and flags that one run gives its app."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from string import Template

from ..exchange.setup import Setup
from .known_apps import APPS, Adjustment, KnownApp, When, app_position, find_app

PLACEHOLDER_KEY = "dragoman-placeholder"
_SMALL_WINDOW = 128_000  # tokens


@dataclass(slots=True)
class AppSettings:
    variables: dict[str, str] = field(default_factory=dict[str, str])  # an empty one is to be unset
    flags: list[str] = field(default_factory=list[str])
    settings: dict[str, object] = field(default_factory=dict[str, object])

    def laid_over(self, environment: Mapping[str, str]) -> dict[str, str]:
        merged = {**environment, **self.variables}
        return {name: value for name, value in merged.items() if value or name not in self.variables}


def _situation(setup: Setup, app: KnownApp, command: list[str], replays: bool) -> When:
    is_command = app is find_app(command)
    is_headless = app.headless_argument in command
    facts = {
        When.ANY_ROUTE: replays or bool(setup.router.routes),
        When.ITS_MODELS_ROUTED: replays or setup.router.find(app.any_model) is not None,
        When.ALL_ROUTED: setup.router.routes_every_name,
        When.REFUSING: setup.refuses_unrouted,
        When.IS_COMMAND: is_command,
        When.IS_OTHER_COMMAND: not is_command,
        When.HEADLESS: is_headless,
        When.ON_TERMINAL: not is_headless and os.isatty(1),
    }
    return When(sum(fact.value for fact, holds in facts.items() if holds))


def _values(setup: Setup, window: int | None) -> dict[str, object]:
    forced = setup.router.forced
    room = window // 8 if window and window < _SMALL_WINDOW else None  # for an answer
    values = {"key": PLACEHOLDER_KEY, "model": forced and forced.model, "window": window, "room": room}
    return {name: value for name, value in values.items() if value}


def _adjust(found: AppSettings, adjustment: Adjustment, values: Mapping[str, object], is_command: bool) -> None:
    for name, value in adjustment.variables.items():
        if not os.environ.get(name):
            with suppress(KeyError):
                found.variables[name] = Template(value).substitute(values)
    found.variables |= dict.fromkeys(adjustment.cleared, "")
    if not is_command:
        return
    for flag, value in adjustment.flags:
        with suppress(KeyError):
            found.flags += [flag, Template(value).substitute(values)]
    found.settings |= adjustment.settings


def app_settings(setup: Setup, command: list[str], windows: Mapping[str, int | None], replays: bool) -> AppSettings:
    """`windows` has the context window for each app's `any_model`."""
    found = AppSettings()
    for app in APPS:
        situation = _situation(setup, app, command, replays)
        values = _values(setup, windows.get(app.any_model))
        for adjustment in app.adjustments:
            if adjustment.when in situation and not os.environ.get(adjustment.unless_set):
                _adjust(found, adjustment, values, When.IS_COMMAND in situation)
    return found


def app_command(command: list[str], found: AppSettings, pinned: Mapping[str, str], folder: str) -> list[str]:
    """The user's own flags come later, and win. The app's own settings must not replace the `pinned` variables."""
    flags = list(found.flags)
    settings_flag = find_app(command).settings_flag
    if settings_flag:
        cleared = {name: value for name, value in found.variables.items() if not value}
        path = os.path.join(folder, "settings.json")  # in a file, since every user can read a command line
        with open(path, "w") as file:
            json.dump(found.settings | {"env": {**cleared, **pinned}}, file)
        flags += [settings_flag, path]
    first_argument = app_position(command) + 1
    return [*command[:first_argument], *flags, *command[first_argument:]]
