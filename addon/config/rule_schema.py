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
    path: Annotated[str, checked_by(path_matcher)] | None = None
    """A template, in which {name} takes one segment and {name*} any number; or ~regex."""
    method: Many[str] | None = None
    header: dict[HeaderName, TextPattern] = Field(default={})
    """A glob or ~regex for each header's value."""
    query: dict[str, TextPattern] = Field(default={})
    """A glob or ~regex for each parameter's value."""
    model: ModelPattern | None = None
    caller: Many[ModelPattern] | None = None
    """A glob or ~regex for the name of the client key."""
    provider: Many[ModelPattern] | None = None
    """A glob or ~regex for the name of the provider that the call goes to."""


class HeaderChanges(Section):
    set_headers: dict[HeaderName, HeaderValue] = Field(default={}, repr=False)
    remove_headers: Many[HeaderName] = Field(default=[])


class CallChanges(HeaderChanges):
    path: str | None = None
    set_query: dict[str, str] = Field(default={})
    remove_query: Many[str] = Field(default=[])
    set_body: dict[str, Any] = Field(default={})
    """JSON fields. A dot reaches into an object."""
    remove_body: Many[str] = Field(default=[])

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
    """Send the request here: a host, host:port, or an address with http:// or https://."""
    keep_credentials: bool = False
    """Let the caller's own key and cookies go to the new host."""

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
    request: RequestChanges = Field(default_factory=RequestChanges)
    """Edits the caller's request, before the translation."""
    upstream: CallChanges | None = None
    """Edits the call to the provider, after the translation and before it is signed."""
    reply: DirectReply | None = None
    """Answers the caller at once."""
    response: HeaderChanges = Field(default_factory=HeaderChanges)
    """Edits the headers of the reply."""
