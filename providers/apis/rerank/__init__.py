"""Reranking, in the form that Cohere, Jina, vLLM and llama.cpp share."""

from ..api import Api
from .endpoints import Rerank
from .facts import RerankFacts


class RerankApi(Api):
    endpoints = (Rerank(),)
    facts = RerankFacts
