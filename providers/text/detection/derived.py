"""Makes a dialect for a template whose calls have a known form, but delimiters that no family has."""

import re
from collections.abc import Iterator

from ..dialects.delimited import Delimited, JsonObjects, NameThenJson, PythonList
from ..dialects.tagged import TaggedArguments
from ..parsing.base import Dialect
from ..templates.probing import TOOL_NAME

# These match the probe's call, as the template has written it.
_OPENER = r"(?P<opener>[<\[][^{(]{2,200}?)"
_JSON_OBJECTS = re.compile(rf"{_OPENER}\{{.*\}}(?P<closer>[^{{}}]*)", re.DOTALL)
_PYTHON_LIST = re.compile(rf"{_OPENER}{TOOL_NAME}\(.*\)(?P<closer>[^()]*)", re.DOTALL)
_NAME_THEN_JSON = re.compile(rf"{_OPENER}{TOOL_NAME}(?P<middle>[^{{]*)\{{.*\}}(?P<closer>[^{{}}]*)", re.DOTALL)
_TAGGED = re.compile(
    rf"{_OPENER}{TOOL_NAME}(?P<after_name>[^{{]*?)zkey1(?P<after_key>.*?)Zvalue one(?P<after_value>.*?)zkey2"
    r""".*Zitem["']\](?P<closer>.*)""",
    re.DOTALL,
)


def _split_before_last_tag(text: str) -> tuple[str, str]:
    position = max(text.rfind("<"), 0)
    return text[:position], text[position:]


def _split_after_first_tag(text: str) -> tuple[str, str]:
    position = text.find(">") + 1
    return text[:position], text[position:]


def _dialect(form: type[Delimited], **patterns: str) -> Dialect:
    return type(form.__name__, (form,), patterns)()


def _tagged(found: re.Match[str]) -> Dialect | None:
    section_opener, call_opener = _split_before_last_tag(found["opener"])
    value_closer, argument_opener = _split_before_last_tag(found["after_value"])
    closers = found["closer"].lstrip().removeprefix(value_closer.strip())
    call_closer, section_closer = _split_after_first_tag(closers)
    if not (value_closer.strip() and call_closer.strip() and found["after_key"].strip()):
        return None
    name_end = found["after_name"].removesuffix(argument_opener)
    return _dialect(
        TaggedArguments,
        section=f"{section_opener}{{calls}}{section_closer}",
        call=f"{call_opener}{{name}}{name_end}{{arguments}}{call_closer}",
        argument=f"{argument_opener}{{key}}{found['after_key']}{{value}}{value_closer}",
    )


def derived_dialects(written: str) -> Iterator[Dialect]:
    """Candidates, for the caller to try. `written` is the probe's call, and nothing else."""
    for form, pattern in ((JsonObjects, _JSON_OBJECTS), (PythonList, _PYTHON_LIST)):
        found = pattern.fullmatch(written)
        if found and TOOL_NAME not in found["opener"] and len(found["opener"].strip("[ \n")) > 2:
            yield _dialect(form, section=f"{found['opener']}{{calls}}{found['closer']}")
    if found := _NAME_THEN_JSON.fullmatch(written):
        section_opener, call_opener = _split_before_last_tag(found["opener"])
        call_closer, section_closer = _split_after_first_tag(found["closer"])
        yield _dialect(
            NameThenJson,
            section=f"{section_opener}{{calls}}{section_closer}",
            call=f"{call_opener}{{name}}{found['middle']}{{arguments}}{call_closer}",
        )
    found = _TAGGED.fullmatch(written)
    if found and (dialect := _tagged(found)):
        yield dialect
