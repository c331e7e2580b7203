"""Decides how a conversation reaches its model: as it is, as plain chat messages, or as one prompt."""

from dataclasses import dataclass
from functools import partial

from ..core.errors import bad_gateway, bad_request
from ..core.steps import Offload, Steps
from ..pipeline.attempt import Attempt
from .detection.detection import Findings
from .detection.model_template import ModelTemplate
from .dialects import DIALECTS
from .parsing.base import Dialect
from .parsing.output_format import OutputFormat, output_format_of
from .templates.built_in import CHATML, TEMPLATES, Template
from .templates.sources import source_from_config


@dataclass(frozen=True, slots=True)
class PromptFormat:
    template: Template
    dialect: Dialect | None  # for tools
    output_format: OutputFormat
    as_prompt: bool  # or as plain chat messages, for the server's own template
    is_auto: bool = False  # the dialect was to be found from the template


def _findings(attempt: Attempt, model_template: ModelTemplate) -> Steps[Findings]:
    try:
        if not model_template.is_servers:
            return model_template.loaded or (yield Offload(model_template.load, "template"))
        config = yield from attempt.provider.chat_template(attempt.job)
        source = source_from_config(config, "the server's answer")
        return model_template.known(source) or (yield Offload(partial(model_template.learn, source), "template"))
    except ValueError as error:
        raise bad_gateway(f"The model's chat template cannot be loaded: {error}.", "template_unavailable") from None


def _require_prompts(attempt: Attempt) -> None:
    model = attempt.job.model
    if not attempt.provider.takes_prompt(model):
        raise bad_request("model", f"this route's template or dialect makes a prompt, and {model} takes only messages.")


def prompt_format_for(attempt: Attempt) -> Steps[PromptFormat | None]:
    """None if the provider takes the conversation as it is."""
    plan = attempt.plan
    provider = attempt.provider
    model = attempt.job.model
    if isinstance(plan.template, ModelTemplate):
        _require_prompts(attempt)
        findings = yield from _findings(attempt, plan.template)
        dialect = plan.template.dialect(findings)
        return PromptFormat(findings.template, dialect, findings.output_format, True, plan.template.is_auto)

    dialect = plan.dialect
    if dialect is None and (name := provider.default_dialect(model)):
        dialect = DIALECTS.find(name)()
    dialect_wants_prompt = dialect is not None and (dialect.needs_prompt or provider.prefers_prompt)
    as_prompt = plan.template is not None or dialect_wants_prompt or not provider.takes_messages(model)
    if not as_prompt and dialect is None:
        return None
    if as_prompt:
        _require_prompts(attempt)
    template = plan.template or TEMPLATES.get(provider.default_template(model) or "")
    if template is None and as_prompt and dialect and dialect.needs_own_template:
        attempt.job.changes.note("messages", "sent as ChatML, which is not this family's form; give a `template`")
    template = template or (dialect.template if dialect else CHATML)
    return PromptFormat(template, dialect, output_format_of(dialect), as_prompt)
