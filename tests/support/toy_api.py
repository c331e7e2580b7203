"""An API in one module: its model is in the path, it streams lines of JSON, and its key has a header of its own."""

import re

import orjson
from dragoman.providers.apis.api import Api, ErrorReply
from dragoman.providers.apis.base import Asked, GenerationEndpoint, PathParts, Translation
from dragoman.providers.apis.facts import Facts
from dragoman.providers.apis.reply_io import Writer
from dragoman.providers.apis.transcript import Transcript
from dragoman.providers.core.events import Finish, Text, Usage
from dragoman.providers.core.reply import Framing
from dragoman.providers.core.request import Request, text_message

LINES = Framing("application/x-ndjson")


class ToyWriter(Writer):
    def stream(self, events):
        lines = [{"said": event.text} for event in events if isinstance(event, Text)]
        lines += [{"spent": event.usage.prompt} for event in events if isinstance(event, Finish)]
        return b"".join(orjson.dumps(line) + b"\n" for line in lines)

    def whole(self, events):
        return {"said": "".join(event.text for event in events if isinstance(event, Text))}

    def failure(self, error):
        return orjson.dumps({"oops": error.message}) + b"\n"


class Talk(GenerationEndpoint):
    name = "talk"

    def match(self, path, headers, direct):
        found = re.fullmatch(r"/toy/([^/]+)/talk", path)
        return found and PathParts(found[1])

    def read(self, path, query, headers, body):
        return Asked(self, path.model, "drip" in query, body, headers, LINES)

    def parse(self, asked, history, store, changes):
        return Translation(Request([text_message("user", asked.body["ask"])], stream=asked.stream), ToyWriter())


class ToyFacts(Facts):
    telling = re.compile(b'"spent"')

    def read(self, payload):
        self.outcome.usage = Usage(payload["spent"], 0)
        self.outcome.ended("stop", has_calls=False)


class ToyTranscript(Transcript):
    history_fields = ("ask",)

    def see(self, draft, payload):
        draft.extend(0, payload.get("said"))


class Toy(Api):
    endpoints = (Talk(),)
    key_headers = ("x-toy-pass",)
    key_parameters = ("pass",)
    facts = ToyFacts
    transcript = ToyTranscript()

    def error_reply(self, error):
        return ErrorReply(error.status, {"oops": error.message})
