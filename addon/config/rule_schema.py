"""The keys of a rule in mitm.conf."""

import re
from typing import Annotated, Any

from pydantic import Field, model_validator

from ...providers.core.settings import HeaderName, HeaderValue, Section
from .patterns import PLACEHOLDER, path_matcher
from .values import HostPattern, Many, ModelPattern, TextPattern, checked_by, host_pattern

_STATUSES_WITHOUT_BODY = (204, 205, 304)


class Match(Section):
    host: Many[HostPattern] | None = None
    """Globs, each with or without a port."""
    path: Annotated[str, checked_by(path_matcher)] | None = None
    """A template, in which {name} takes one segment and {name*} any number; or ~regex."""
    method: Many[str] | None = None
    """One or a list."""
    header: dict[HeaderName, TextPattern] = Field(default={})
    """A glob or ~regex for each header's value. The header must be present."""
    query: dict[str, TextPattern] = Field(default={})
    """A glob or ~regex for each parameter's value."""
    model: ModelPattern | None = None
    """A glob or ~regex for the model that is asked for, be it in the body, the path or a form."""
    caller: Many[ModelPattern] | None = None
    """A glob or ~regex for the name of the client key."""
    provider: Many[ModelPattern] | None = None
    """A glob or ~regex for the provider's name. It is tested for each attempt, so a fallback gets its own."""


class HeaderChanges(Section):
    set_headers: dict[HeaderName, HeaderValue] = Field(default={}, repr=False)
    """By name. `response` has only this key and the next."""
    remove_headers: Many[HeaderName] = Field(default=[])
    """Their names."""


class CallChanges(HeaderChanges):
    path: str | None = None
    """The new path, with the match's captures."""
    set_query: dict[str, str] = Field(default={})
    """By name."""
    remove_query: Many[str] = Field(default=[])
    """Their names."""
    set_body: dict[str, Any] = Field(default={})
    """Fields of JSON or of a form. A dot reaches into an object."""
    remove_body: Many[str] = Field(default=[])
    """Their names."""

    @model_validator(mode="after")
    def _check_path(self) -> "CallChanges":
        if self.path is None:
            return self
        literal_text = PLACEHOLDER.sub("", re.sub(r"^\{path\}", "/", self.path))
        if not re.fullmatch(r"/(?:(?![#{}])[!-~])*", literal_text):
            raise ValueError("path should start with / and be percent-encoded ASCII, like /v1/{rest}")
        return self


class RequestChanges(CallChanges):
    host: str | None = None
    """In `request` alone: send it there untranslated. With no scheme, an intercepted request keeps its own, and one to
    the base URL uses HTTPS unless the port is not 443."""
    keep_credentials: bool = False
    """In `request` alone: let the caller's own keys and cookies go to the new host."""

    @model_validator(mode="after")
    def _check_address(self) -> "RequestChanges":
        if self.path is not None and not self.path.startswith("/"):
            raise ValueError("path should start with /, like /v1/{rest}")
        if self.host is not None:
            if not re.fullmatch(r"(https?://)?[^/{}*]+/?", self.host):
                raise ValueError("host takes no path and no placeholder, so that a caller cannot choose the address")
            host_pattern(self.host)
        return self


class DirectReply(Section):
    status: Annotated[int, Field(ge=200, le=599)]
    """From 200 to 599."""
    message: str | None = None
    """An error's message, sent in the form of the caller's API."""
    body: Any = None
    """In place of a message: JSON, or plain text."""

    @model_validator(mode="after")
    def _check_content(self) -> "DirectReply":
        if self.message is not None and self.body is not None:
            raise ValueError("takes a message or a body, not both")
        if self.message is not None and self.status < 400:
            raise ValueError("a message makes an error, so it needs a status from 400; otherwise give a body")
        if self.body is not None and self.status in _STATUSES_WITHOUT_BODY:
            raise ValueError(f"a reply with the status {self.status} has no body")
        return self


class Rule(Section):
    match: Match = Field(default_factory=Match)
    """All of its keys must hold."""
    request: RequestChanges = Field(default_factory=RequestChanges)
    """Edits the caller's request, before the translation."""
    upstream: CallChanges | None = None
    """Edits the call to the provider, after the translation and before it is signed."""
    reply: DirectReply | None = None
    """Answers the caller at once."""
    response: HeaderChanges = Field(default_factory=HeaderChanges)
    """Edits the headers of the reply."""
