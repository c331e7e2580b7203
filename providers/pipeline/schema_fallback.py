"""Asks Triton again when it refuses a JSON schema: under the other key, and then a forced call without one."""

from collections.abc import Callable
from dataclasses import replace

from ..apis.triton.models import TextModel
from ..backends.triton import Triton
from ..backends.triton_errors import may_refuse_schema, may_refuse_schemas_key
from ..core.errors import ApiError
from ..core.request import Request
from ..core.steps import Call, HangUp, Steps
from .attempt import Attempt

type Answer = Callable[[Attempt], Steps[None]]

_SCHEMA_KEYS = (b"structured_outputs", b"guided_decoding")


def _has_schema(call: Call | None) -> bool:
    return call is not None and any(key in call.body for key in _SCHEMA_KEYS)


def _refusal(attempt: Attempt, model: TextModel, answer: Answer) -> Steps[ApiError | None]:
    """Answer with this idea of the model. Returns the error if the schema may be its cause, and raises any other."""
    try:
        yield from answer(replace(attempt, job=replace(attempt.job, model_info=model)))
    except ApiError as error:
        if attempt.reply.started or not (may_refuse_schema(error) and _has_schema(attempt.outcome.call)):
            raise
        refusal = error.with_traceback(None)
    else:
        return None
    yield HangUp()
    return refusal


def _answer_on_triton(attempt: Attempt, triton: Triton, request: Request, answer: Answer) -> Steps[None]:
    model: TextModel = attempt.job.model_info
    refusal = yield from _refusal(attempt, model, answer)
    if refusal is None:
        return
    other_release = triton.other_release(model)
    if other_release and may_refuse_schemas_key(refusal):
        other_refusal = yield from _refusal(attempt, other_release, answer)
        if other_refusal is None:
            triton.learn_release(attempt.job.model, other_release)
            return
        if not may_refuse_schemas_key(other_refusal):  # this key is known, so the error says more
            refusal = other_refusal
    if request.tool_choice != "required":
        raise refusal
    attempt.job.changes.inform("tool_choice", "the call is not held to its schema, which the server refused")
    unenforced = replace(model, enforces_json=False)
    yield from answer(replace(attempt, job=replace(attempt.job, model_info=unenforced)))


def with_schema_fallback(attempt: Attempt, request: Request, answer: Answer) -> Steps[None]:
    """Runs `answer`, which sends the request and writes the reply."""
    if (request.json_format or request.tool_choice == "required") and isinstance(attempt.provider, Triton):
        return _answer_on_triton(attempt, attempt.provider, request, answer)
    return answer(attempt)
