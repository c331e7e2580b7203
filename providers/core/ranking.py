"""A request to rerank, and its result."""

from dataclasses import dataclass
from typing import NamedTuple

from .jsonio import Json


@dataclass(slots=True)
class RerankRequest:
    query: str
    documents: list[str]
    top_n: int  # at most the number of documents
    options: Json  # a provider takes out what it sends


class Ranked(NamedTuple):
    scores: dict[int, float]  # by the place of a document in the request; at least the best `top_n`
    tokens: int | None = None
    searches: int | None = None  # what Cohere bills
