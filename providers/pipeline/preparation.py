"""What a parsed request needs before a provider can encode it."""

from dataclasses import replace

from ..core.request import Request, text_message
from ..core.steps import Steps
from ..text.prompt_format import PromptFormat, prompt_format_for
from .attempt import Attempt


def _fit_to_route(attempt: Attempt, request: Request) -> None:
    """Turn a prompt into a message if the model takes no prompts, and add the route's context."""
    if request.prompt is not None and not attempt.provider.takes_prompt(attempt.job.model):
        request.messages = [text_message("user", request.prompt)]
        request.prompt = None
    context = attempt.plan.context
    if context and request.prompt is None:
        request.messages.insert(0, text_message("system", context))
    elif context:
        request.prompt = f"{context}\n\n{request.prompt}"


def prepare(attempt: Attempt, request: Request) -> Steps[tuple[Attempt, PromptFormat | None]]:
    """Returns the attempt with what was looked up about its model, and how the conversation becomes a prompt."""
    _fit_to_route(attempt, request)
    prompt_format = (yield from prompt_format_for(attempt)) if request.prompt is None else None
    uses_native_tools = bool(request.tools) and request.tool_choice != "none" and prompt_format is None
    model_info = yield from attempt.provider.prepare(attempt.job, uses_native_tools)
    if model_info is not None:
        attempt = replace(attempt, job=replace(attempt.job, model_info=model_info))
    return attempt, prompt_format
