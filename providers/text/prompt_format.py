"""Decides how a conversation reaches its model: as it is, as plain chat messages, or as one prompt."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ..core.changes import Changes
from ..core.errors import bad_gateway
from ..core.jsonio import Json
from ..core.steps import Offload, Steps
from ..fitting.capabilities import Capabilities
from .detection.detection import Findings
from .detection.model_template import ModelTemplate
from .dialects import DIALECTS
from .parsing.base import Dialect
from .parsing.output_format import OutputFormat, output_format_of
from .templates.built_in import CHATML, TEMPLATES, Template
from .templates.sources import source_from_config


class Prompting(NamedTuple):
    """What a route says of its model's prompts."""

    template: Template | ModelTemplate | None = None  # a built-in one, or the model's own
    dialect: Dialect | None = None
    bos: bool | None = None

    @property
    def needs_prompt(self) -> bool:
        return self.template is not None or (self.dialect is not None and self.dialect.needs_prompt)


@dataclass(frozen=True, slots=True)
class PromptFormat:
    template: Template
    dialect: Dialect | None  # for tools
    output_format: OutputFormat
    capabilities: Capabilities
    bos: bool | None
    is_auto: bool = False  # the dialect was to be found from the template

    @property
    def as_prompt(self) -> bool:
        """If not, as plain chat messages, for the server's own template."""
        return self.capabilities.format.is_prompt


def _findings(model_template: ModelTemplate, servers_template: Callable[[], Steps[Json]]) -> Steps[Findings]:
    try:
        if not model_template.is_servers:
            return model_template.loaded or (yield Offload(model_template.load, "template"))
        source = source_from_config((yield from servers_template()), "the server's answer")
        return model_template.known(source) or (yield Offload(partial(model_template.learn, source), "template"))
    except ValueError as error:
        raise bad_gateway(f"The model's chat template cannot be loaded: {error}.", "template_unavailable") from None


def prompt_format_for(
    prompting: Prompting, capabilities: Capabilities, servers_template: Callable[[], Steps[Json]], changes: Changes
) -> Steps[PromptFormat]:
    """For a route that has a dialect, or a provider that takes a prompt."""
    template, dialect, bos = prompting
    if isinstance(template, ModelTemplate):
        findings = yield from _findings(template, servers_template)
        dialect = template.dialect(findings)
        return PromptFormat(findings.template, dialect, findings.output_format, capabilities, bos, template.is_auto)
    if dialect is None and capabilities.default_dialect:
        dialect = DIALECTS.find(capabilities.default_dialect)()
    template = template or TEMPLATES.get(capabilities.default_template)
    if template is None and capabilities.format.is_prompt and dialect and dialect.needs_own_template:
        changes.note("messages", "sent as ChatML, which is not this family's form; give a `template`")
    template = template or (dialect.template if dialect else CHATML)
    return PromptFormat(template, dialect, output_format_of(dialect), capabilities, bos)
