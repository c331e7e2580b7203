"""A route's use of its model's own chat template. One that must be fetched is loaded when it is first needed."""

import logging
from collections.abc import Callable

from ...core.jsonio import Json, spaced
from ..dialects import DIALECTS
from ..parsing.base import Dialect
from ..templates.sources import TemplateSource
from .detection import Findings, examine

logger = logging.getLogger("dragoman")

AUTO = "auto"
_MAX_SOURCES = 32  # one route may lead to many models of a server


def no_dialect_found() -> str:
    return (
        "`tools: auto` found no dialect, since the template writes no tool calls that one can read. "
        f"If the model makes calls, name its dialect; choose from: {', '.join(DIALECTS.names())}"
    )


def wrong_dialect(findings: Findings) -> str:
    return (
        f"the model's template asks for calls in another form ({findings.other_dialect}), "
        f"which `tools: {findings.dialect_name}` cannot read. Use `tools: auto`, or another `template`"
    )


class ModelTemplate:
    """`load` gives the source, and blocks. It is None if the source comes from the provider's server."""

    def __init__(self, load: Callable[[], TemplateSource] | None, variables: Json, tools: str | None) -> None:
        self._load = load
        self._variables = variables
        self._tools = tools
        self._named = (tools, DIALECTS.find(tools)()) if tools and tools != AUTO else None
        self._by_source: dict[TemplateSource, Findings] = {}
        self.loaded: Findings | None = None

    @property
    def is_servers(self) -> bool:
        return self._load is None

    @property
    def is_auto(self) -> bool:
        return self._tools == AUTO

    def dialect(self, findings: Findings) -> Dialect | None:
        """The dialect for tools. A route without `tools` offers none, though one may read its answers."""
        return findings.output_format.dialect if self._tools else None

    def load(self) -> Findings:
        """It blocks, and raises ValueError."""
        if self.loaded is None:
            assert self._load
            self.loaded = examine(self._load(), self._variables, self._named)
        return self.loaded

    def known(self, source: TemplateSource) -> Findings | None:
        return self._by_source.get(source)

    def learn(self, source: TemplateSource) -> Findings:
        """For a source from the server. It blocks, and raises ValueError."""
        findings = examine(source, self._variables, self._named)
        if len(self._by_source) >= _MAX_SOURCES:
            self._by_source = {}
        self._by_source[source] = findings
        logger.info("The server's chat template: %s", "; ".join(self.describe(findings)))
        return findings

    def describe(self, findings: Findings) -> list[str]:
        """For people."""
        template = findings.template
        dialect = self.dialect(findings)
        name = findings.dialect_name if dialect else "none"
        if dialect and name == "derived":
            name = f"derived from the template; a call starts with {spaced(dialect.openers[0])}"
        # A dialect may list an opener a second time, with a space after its token.
        pairs = dict.fromkeys(
            f"{opener.replace('> ', '>')} ... {closer}" for opener, closer in findings.thinking.items()
        )
        lines = [
            f"dialect: {name}",
            f"reasoning: {', '.join(pairs) or 'no markers in the template'}",
            f"stop strings: {', '.join(map(spaced, template.stops)) or 'none'}",
        ]
        if findings.other_dialect:
            lines.append(f"requests with tools are refused: {wrong_dialect(findings)}")
        elif dialect and not template.traits.lists_tools:
            lines.append("the template never shows the tools, so Dragoman describes them")
        return lines
