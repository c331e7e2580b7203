"""Where the configuration comes from: a file, and what the command line lays over it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from ...providers.core.jsonio import Json

FOLDERS_FILE = Path("mitm.conf")


def users_folder() -> Path:
    return platformdirs.user_config_path("dragoman", appauthor=False)


def named_file(given: str | None) -> Path | None:
    named = given or os.environ.get("DRAGOMAN_CONFIG")
    return Path(named).expanduser() if named else None


@dataclass(slots=True)
class ConfigSource:
    path: Path | None
    to: str | None = None
    defaults: Json = field(default_factory=dict[str, object])
    overrides: Json = field(default_factory=dict[str, object])
    offline: bool = False  # no provider will be called, so none needs a key
    more_hosts: list[str] = field(default_factory=list[str])  # to intercept, besides the file's
    private_key: str | None = None  # under `run`, only the app has it, and every request needs it
    agreed: str | None = None  # the fingerprint that the file must keep, if nobody named it

    @staticmethod
    def find(given: str | None) -> Path | None:
        usual = (FOLDERS_FILE, users_folder() / FOLDERS_FILE)
        return named_file(given) or next(filter(os.path.isfile, usual), None)
