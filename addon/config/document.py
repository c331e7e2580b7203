"""Reads mitm.conf into plain data, and remembers the line of every value."""

import hashlib
import os
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ...providers.core.jsonio import Json, is_object, objects_in
from ...providers.core.settings import listed
from ...providers.core.textfile import read_text
from ...providers.wire.json_paths import dotted

type Place = Sequence[str | int]

_VARIABLE = re.compile(r"\$(\$?)\{([^{}\n]*)\}")
_VARIABLE_MARKER = re.compile("\ue000(\\d+)\ue001")
_VARIABLE_WITHOUT_BRACES = re.compile(r"(Bearer )?\$[A-Z][A-Z0-9_]+")
# Only here does YAML decide a value's type. Elsewhere the schema does, so a key like 0123 stays as written.
_FREE_FORM = frozenset({"defaults", "overrides", "set_body", "template_variables", "body"})
_SECRET_KEYS = frozenset({"api_key", "client_keys", "headers"})
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})?(\.\d+)?([eE][+-]?\d{1,2})?")
_ODD_SPACE = re.compile(r"^[ -]*(?:[\w-]+: *)?([\xa0\u2000-\u200b\u202f\u3000])", re.MULTILINE)
_MAX_VALUES = 200_000  # aliases can make a small file expand without end


class ConfigError(Exception):
    """The user can mend this. The message says where and how."""


class Document:
    def __init__(self, path: Path | None, needs_keys: bool = True) -> None:
        self.path = path
        self.folder = path.parent if path else Path()  # where relative paths start
        self._needs_keys = needs_keys
        self._text = ""
        self.data: Json = {}
        self.variables: dict[str, str] = {}  # those that were filled in
        self.warnings: list[str] = []
        self._lines: dict[tuple[str | int, ...], int] = {}
        self._variables_written: list[re.Match[str]] = []
        self._value_count = 0
        if path:
            self._read(path)

    def fingerprint(self) -> str:
        """Of the file, and of the scripts and filters that it runs."""
        options = self.data.get("mitmproxy")
        scripts: list[object] = listed(options.get("scripts") or []) if is_object(options) else []
        scripts += [str(each.get("use")).strip().rpartition(":")[0] for each in objects_in(self.data.get("filters"))]
        paths = [self.folder / os.path.expanduser(str(script)) for script in scripts]
        contents = [self._text.encode(), *(path.read_bytes() for path in paths if os.path.isfile(path))]
        return " ".join(hashlib.sha256(content).hexdigest() for content in contents)

    def describe(self, place: Place, cause: str) -> str:
        lines = (self._lines.get(tuple(place[:size])) for size in range(len(place), 0, -1))
        line = next(filter(None, lines), None)
        where = f"{self.path}:{line}: " if line else ""
        return f"{where}{dotted(place)}: {cause}"

    def error(self, place: Place, cause: str) -> ConfigError:
        return ConfigError(self.describe(place, cause))

    def _mark_variable(self, variable: re.Match[str]) -> str:
        """Hides `${NAME}` from the parser: it is no valid YAML inside brackets, and its value is never YAML."""
        self._variables_written.append(variable)
        return f"\ue000{len(self._variables_written) - 1}\ue001"

    def _read(self, path: Path) -> None:
        try:
            text = read_text(path)
        except ValueError as error:
            raise ConfigError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
        self._text = text
        odd = _ODD_SPACE.search(text)  # as in text copied from a web page
        if odd:
            line = text.count("\n", 0, odd.end()) + 1
            raise ConfigError(f"{path}:{line}: holds the special space U+{ord(odd[1]):04X}; type a plain one")
        try:
            parser: Any = YAML(typ="safe", pure=True)
            root = parser.compose(_VARIABLE.sub(self._mark_variable, text))
            data = None if root is None else self._value(root, ())
        except YAMLError as error:
            raise ConfigError(f"{path}:{_describe_syntax_error(error, text)}") from None
        except RecursionError:
            raise ConfigError(f"{path}:1: it is nested too deeply, or an alias holds itself") from None
        if data is not None and not is_object(data):
            raise ConfigError(f"{path}:1: should hold `key: value` lines, like `listen: 127.0.0.1:8080`")
        self.data = data or {}

    def _variable(self, marker: re.Match[str], place: Place) -> str:
        index = int(marker[1])
        if index >= len(self._variables_written):
            return marker[0]  # the file itself holds these characters
        written = self._variables_written[index]
        is_escaped, inside_braces = written.groups()
        if is_escaped:
            return written[0].removeprefix("$")
        name, has_default, default = inside_braces.strip().partition(":-")
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise self.error(place, "write a variable as ${NAME} or ${NAME:-default}, or $${ for a plain ${")
        if not os.environ.get(name) and not has_default:
            if not self._needs_keys and not _SECRET_KEYS.isdisjoint(place):
                return secrets.token_hex()
            state = "empty" if name in os.environ else "not set"
            raise self.error(place, f"the variable {name} is {state}; export it, or write ${{{name}:-default}}")
        self.variables[name] = os.environ.get(name) or default
        return self.variables[name]

    def _with_variables(self, text: str, place: Place) -> str:
        return _VARIABLE_MARKER.sub(lambda marker: self._variable(marker, place), text)

    def _scalar(self, node: Any, place: Place) -> Any:
        if _VARIABLE_WITHOUT_BRACES.fullmatch(node.value):
            self.warnings.append(self.describe(place, "is taken as plain text; a variable needs braces, as in ${NAME}"))
        text = self._with_variables(node.value, place)
        yaml_type = str(node.tag).rpartition(":")[2]
        is_empty_variable = node.value and not text
        if yaml_type == "null" or is_empty_variable:
            return None
        is_quoted = bool(node.style)
        if is_quoted or _FREE_FORM.isdisjoint(place):
            return text
        if yaml_type == "bool":
            return text.lower() == "true"
        number = _NUMBER.fullmatch(text)
        if number is None:
            return text
        whole, fraction, exponent = number.groups()
        if not (whole or fraction):
            return text
        return float(text) if fraction or exponent else int(text)

    def _mapping(self, node: Any, place: tuple[str | int, ...]) -> Json:
        own: Json = {}
        merged: Json = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            if key_node.id != "scalar":
                raise ConfigError(f"{self.path}:{line}: a value that starts with a bracket needs quotes around it")
            if key_node.value == "<<":
                sources = value_node.value if value_node.id == "sequence" else [value_node]
                for source in sources:
                    if source.id != "mapping":
                        raise ConfigError(f"{self.path}:{line}: << takes the alias of a mapping")
                    merged = self._mapping(source, place) | merged
                continue
            key = self._with_variables(key_node.value, place)
            first = self._lines.get((*place, key))
            self._lines[*place, key] = line
            if key in own:
                raise self.error((*place, key), f"duplicate key, first given in line {first}; keep one of the two")
            own[key] = self._value(value_node, (*place, key))
        return merged | own

    def _value(self, node: Any, place: tuple[str | int, ...]) -> Any:
        self._value_count += 1
        if self._value_count > _MAX_VALUES:
            raise ConfigError(f"{self.path}:1: its aliases expand to more than {_MAX_VALUES} values")
        if node.id == "scalar":
            return self._scalar(node, place)
        if node.id == "mapping":
            return self._mapping(node, place)
        self._lines |= {(*place, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
        return [self._value(item, (*place, index)) for index, item in enumerate(node.value)]


def _describe_syntax_error(error: Any, text: str) -> str:
    """Without the parser's excerpt of the file, which may hold a key."""
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        control = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]", text)
        return f"{text.count('\n', 0, control.start() if control else 0) + 1}: holds a control character; remove it"
    lines = [*text.split("\n"), ""]
    opened = error.context_mark.line if error.context_mark else mark.line
    for number in (mark.line, opened):
        if "\t" in lines[min(number, len(lines) - 1)]:
            return f"{number + 1}: holds a tab; YAML is indented with spaces"
    problem = re.sub(r"found undefined alias.*", "found an undefined alias", str(error.problem))
    if "alias" in f"{error.context} {problem}":
        return f"{mark.line + 1}: {problem}; put quotes around a value that starts with *"
    begun = f" (in what begins in line {opened + 1})" if opened != mark.line else ""
    return f"{mark.line + 1}: not valid YAML: {problem}{begun}; check the indentation, brackets and quotes"
