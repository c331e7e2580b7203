"""The rules that apply once an attempt's provider is known. They edit each finished call before it is signed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import orjson

from ...providers.backends.base import Provider
from ...providers.backends.job import Job
from ...providers.core.jsonio import Json, load_object
from ...providers.core.steps import Call, Steps, compute
from ...providers.wire.forms import dump_form, is_form, load_form
from ..observe.secrets import is_secret_name
from .caller_side import MatchedRule, rule_refusal
from .captures import Captures, from_path, from_text
from .edits import HeaderEdits, edit_body, edited, edited_target, header_edits
from .matching import match_provider


def _providers_captures(job: Job, call: Call) -> Captures:
    return {"path": from_path(call.path.partition("?")[0]), "model": from_text(job.model)}


class ProviderRules:
    def __init__(
        self,
        candidates: list[MatchedRule],
        name: str,
        provider: Provider[Any],
        on_body_edited: Callable[[Json], None] | None,
    ) -> None:
        """Without `on_body_edited`, bodies are left alone."""
        self._provider = provider
        self._on_body_edited = on_body_edited
        self.matched: list[MatchedRule] = []
        self.reply_headers: HeaderEdits = {}
        for rule, captures in candidates:
            from_provider = match_provider(rule, name)
            if from_provider is not None:
                self.matched.append(MatchedRule(rule, captures | from_provider))
                if rule.providers is not None:  # any other rule's are applied already
                    self.reply_headers |= header_edits(rule.response, captures | from_provider)

    def require_allowed(self) -> None:
        for rule, captures in self.matched:
            if rule.reply:
                raise rule_refusal(rule.reply, captures)

    def credentials(self) -> dict[str, str]:
        """The secret headers that the rules set. With one of these, a provider needs no key of its own."""
        edits: HeaderEdits = {}
        for rule, captures in self.matched:
            if rule.upstream:
                edits |= header_edits(rule.upstream, captures)
        return {name: value for name, value in edits.items() if value and is_secret_name(name)}

    def authorize(self, job: Job, call: Call) -> Steps[None]:
        """In place of the provider's own."""
        headers: HeaderEdits = {}
        if call.origin == self._provider.origin:  # a provider may also call others, as for a token
            if call.body and self._on_body_edited:
                body = yield from compute(len(call.body), partial(self._edit_body, job, call))
                if body is not None:
                    self._on_body_edited(body)
            headers = self._edit_target(job, call)
        call.headers = edited(call.headers, headers)
        yield from self._provider.authorize(job, call)
        call.headers = edited(call.headers, headers)  # a rule's credential replaces the provider's

    def _edit_target(self, job: Job, call: Call) -> HeaderEdits:
        """Returns the edits for the call's headers, which may name the path as it was."""
        headers: HeaderEdits = {}
        for rule, captures in self.matched:
            changes = rule.upstream
            if changes is None:
                continue
            captures = captures | _providers_captures(job, call)
            is_look_up = call.method == "GET"
            if is_look_up and changes.path and "{path}" not in changes.path:
                changes = changes.model_copy(update={"path": None})  # a fixed path is meant for the model's call
            call.path = edited_target(call.path, changes, captures)
            headers |= header_edits(changes, captures)
        return headers

    def _edit_body(self, job: Job, call: Call) -> Json | None:
        content_type = call.headers.get("content-type", "")
        body = None
        for rule, captures in self.matched:
            changes = rule.upstream
            if changes is None or not (changes.set_body or changes.remove_body):
                continue
            body = body or (load_form(call.body, content_type) if is_form(content_type) else load_object(call.body))
            if body is None:
                return None
            captures = captures | _providers_captures(job, call)
            for field, reason in edit_body(body, changes, captures, rule.number):
                if reason:
                    job.changes.inform(field, reason)
        if body is not None and is_form(content_type):
            call.body, call.headers["content-type"] = dump_form(body)
        elif body is not None:
            call.body = orjson.dumps(body)
        return body
