"""OpenAI's Chat Completions, with text completions, embeddings and the list of models."""

from ..api import Api
from ..models import Models
from .completions import Completions
from .embeddings import Embeddings
from .endpoints import ChatCompletions
from .facts import ChatFacts
from .transcript import ChatTranscript


class Chat(Api):
    endpoints = (ChatCompletions(), Completions(), Embeddings(), Models())
    facts = ChatFacts
    transcript = ChatTranscript()
