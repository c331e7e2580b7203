"""Google's Code Assist, which Gemini CLI calls once its user has signed in. It wraps Gemini's requests and replies."""

from collections.abc import Iterable, Mapping

from ...core.jsonio import Json, object_in, text_in
from ..base import Asked, PathParts
from ..transcript import Draft
from .endpoints import Action, CountTokens, GenerateContent, StreamGenerateContent
from .facts import GeminiFacts
from .transcript import GeminiTranscript
from .write import WRAPPED_EVENTS


class _Wrapped(Action):
    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        is_mine = path[1:] == self.name if direct else path.endswith(self.name)
        return PathParts() if is_mine else None

    def model_name(self, path: PathParts, body: Json | None) -> str:
        body = body or {}
        return text_in(body.get("model") or object_in(body.get("request")).get("model")).removeprefix("models/")

    def read(self, path: PathParts, query: str, headers: Mapping[str, str], body: Json) -> Asked:
        request = {name: value for name, value in object_in(body.get("request")).items() if name != "session_id"}
        streams = isinstance(self, StreamGenerateContent)
        return Asked(self, self.model_name(path, body), streams, request, headers, WRAPPED_EVENTS)

    def recognises(self, body: Json) -> bool:
        return False


class WrappedGenerateContent(_Wrapped, GenerateContent):
    name = "v1internal:generateContent"


class WrappedStreamGenerateContent(_Wrapped, StreamGenerateContent):
    name = "v1internal:streamGenerateContent"


class WrappedCountTokens(_Wrapped, CountTokens):
    name = "v1internal:countTokens"


class WrappedFacts(GeminiFacts):
    def read(self, payload: Json) -> None:
        super().read(payload["response"])


class WrappedTranscript(GeminiTranscript):
    wrapper_field = "request"

    def tools(self, body: Json) -> Iterable[Json]:
        return super().tools(object_in(body.get("request")))

    def see(self, draft: Draft, payload: Json) -> None:
        super().see(draft, object_in(payload.get("response")))
