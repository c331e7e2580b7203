"""OpenAI's audio, images and moderation. They are never translated."""

from ..api import Api
from .endpoints import Images, Moderations, Speech, Transcriptions
from .facts import MediaFacts


class Media(Api):
    endpoints = (
        Transcriptions("audio/transcriptions"),
        Transcriptions("audio/translations"),
        Speech("audio/speech"),
        Images("images/generations"),
        Images("images/edits"),
        Images("images/variations"),
        Moderations("moderations"),
    )
    facts = MediaFacts
