"""Decides how a conversation reaches its model: as it is, as plain chat messages, or as one prompt."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ..core.changes import Changes
from ..core.errors import ApiError, bad_gateway, bad_request
from ..core.jsonio import Json
from ..core.steps import Offload, Steps
from ..fitting.capabilities import Capabilities
from .detection.detection import Findings
from .detection.model_template import AUTO, ModelTemplate, wrong_dialect
from .dialects import DIALECTS
from .parsing.base import Dialect
from .parsing.output_format import OutputFormat, output_format_of
from .templates.built_in import CHATML, TEMPLATES, Template
from .templates.sources import source_from_config

_UNAVAILABLE = "template_unavailable"


class Prompting(NamedTuple):
    """What a route says of its model's prompts."""

    template: Template | ModelTemplate | None = None  # a built-in one, or the model's own
    dialect: Dialect | None = None
    bos: bool | None = None

    @property
    def needs_prompt(self) -> bool:
        return self.template is not None or (self.dialect is not None and self.dialect.needs_prompt)


FROM_SERVERS_TEMPLATE = Prompting(ModelTemplate(None, {}, AUTO))


@dataclass(frozen=True, slots=True)
class PromptFormat:
    template: Template
    dialect: Dialect | None  # for tools
    output_format: OutputFormat
    capabilities: Capabilities
    bos: bool | None
    is_auto: bool = False  # the dialect was to be found from the template
    conflict: str = ""  # why the template and the dialect cannot serve tools together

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
        raise bad_gateway(f"The model's chat template cannot be loaded: {error}.", _UNAVAILABLE) from None


def _built_in(named: Template | None, dialect: Dialect | None, capabilities: Capabilities) -> Template:
    if dialect is None:
        return named or CHATML
    is_wrong = dialect.rules_out(named) if named else dialect.needs_own_template
    if is_wrong and capabilities.format.is_prompt:
        raise bad_request(
            "template",
            "no built-in template has the turns that this route's dialect was trained on. "
            "Set the route's `template` to the model's name on Hugging Face, its folder, or its .jinja file.",
        )
    return named or dialect.template


def prompt_format_for(
    prompting: Prompting, capabilities: Capabilities, servers_template: Callable[[], Steps[Json]], changes: Changes
) -> Steps[PromptFormat]:
    """For a route that has a dialect, or a provider that takes a prompt."""
    template, dialect, bos = prompting
    if isinstance(template, ModelTemplate):
        try:
            findings = yield from _findings(template, servers_template)
        except ApiError as error:
            if not (dialect and template.is_servers and (error.status == 404 or error.code == _UNAVAILABLE)):
                raise
            changes.inform("template", "the server gives none, so the turns are the dialect's usual ones")
            template = None
        else:
            dialect = template.dialect(findings)
            conflict = wrong_dialect(findings) if findings.other_dialect else ""
            output_format = findings.output_format
            return PromptFormat(
                findings.template, dialect, output_format, capabilities, bos, template.is_auto, conflict
            )
    if dialect is None and capabilities.default_dialect:
        dialect = DIALECTS.find(capabilities.default_dialect)()
    template = _built_in(template or TEMPLATES.get(capabilities.default_template), dialect, capabilities)
    return PromptFormat(template, dialect, output_format_of(dialect), capabilities, bos)
