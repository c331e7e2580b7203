"""/rerank, /v1/rerank and /v2/rerank. One reply suits the clients of all three."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, StrictBool

from ...core.changes import Changes
from ...core.errors import bad_request
from ...core.events import new_id
from ...core.jsonio import Json, without_none
from ...core.ranking import Ranked, RerankRequest
from ..base import Asked, PathParts, RerankingEndpoint
from ..fields import Integer, Items, Shape, validate
from ..transcript import as_text

_MAX_DOCUMENTS = 16384


class _Rerank(Shape):
    query: Annotated[str, Field(min_length=1)]
    documents: Items[str | Json]
    top_n: Annotated[Integer, Field(ge=0)] = 0  # 0 is all of them, as at vLLM
    rank_fields: Items[str] = Field([], max_length=64)
    return_documents: StrictBool = False


def _text_of(document: Json, index: int, rank_fields: list[str], changes: Changes) -> str:
    names = [name for name in rank_fields or ["text"] if document.get(name) is not None]
    if not names:
        raise bad_request(f"documents[{index}]", f"has no {' or '.join(rank_fields or ['text'])[:200]} to rank by.")
    if document.get("image"):
        changes.lose("documents", "dropped images, and ranked by text alone")
    if len(rank_fields) < 2:
        return as_text(document[names[0]])
    return "\n".join(f"{name}: {as_text(document[name])}" for name in names)


class Rerank(RerankingEndpoint):
    name = "rerank"

    def match(self, path: str, headers: Mapping[str, str], direct: bool) -> PathParts | None:
        return super().match(path.removeprefix("/v2"), headers, direct)

    def recognises(self, body: Json) -> bool:
        return "query" in body and "documents" in body

    def parse(self, asked: Asked, changes: Changes) -> RerankRequest:
        fields = without_none(asked.body)
        parsed = validate(_Rerank, fields)
        count = len(parsed.documents)
        if not 0 < count <= _MAX_DOCUMENTS:
            raise bad_request("documents", f"must not be empty, and may hold at most {_MAX_DOCUMENTS}.")
        rank_fields = list(dict.fromkeys(parsed.rank_fields))
        texts = [
            document if isinstance(document, str) else _text_of(document, index, rank_fields, changes)
            for index, document in enumerate(parsed.documents)
        ]
        options = {name: value for name, value in fields.items() if name not in (*_Rerank.model_fields, "model")}
        return RerankRequest(parsed.query, texts, min(parsed.top_n or count, count), options)

    def reply(self, asked: Asked, best: Ranked) -> Json:
        results: list[Json] = [{"index": index, "relevance_score": score} for index, score in best.scores.items()]
        if asked.body.get("return_documents"):
            for result in results:
                document = asked.body["documents"][result["index"]]
                result["document"] = {"text": document} if isinstance(document, str) else document
        meta: Json = {"tokens": {"input_tokens": best.tokens}}
        if best.searches is not None:
            meta["billed_units"] = {"search_units": best.searches}
        usage = {"prompt_tokens": best.tokens, "total_tokens": best.tokens}
        return {"id": new_id("rerank-"), "model": asked.model, "results": results, "usage": usage, "meta": meta}
