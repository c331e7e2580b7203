"""Retrieval with Haystack: it embeds, retrieves and reranks through the proxy whose address is its argument."""

import json
import sys

from haystack import Document, Pipeline
from haystack.components.embedders import OpenAIDocumentEmbedder, OpenAITextEmbedder
from haystack.components.retrievers import InMemoryEmbeddingRetriever
from haystack.document_stores.in_memory import InMemoryDocumentStore
from haystack_integrations.components.rankers.cohere import CohereRanker

url, query, *texts = sys.argv[1:]
embedding = {"model": "vectors", "api_base_url": f"{url}/v1"}

store = InMemoryDocumentStore()
embedder = OpenAIDocumentEmbedder(**embedding, progress_bar=False, raise_on_failure=True)
store.write_documents(embedder.run([Document(content=text) for text in texts])["documents"])

pipeline = Pipeline()
pipeline.add_component("embedder", OpenAITextEmbedder(**embedding))
pipeline.add_component("retriever", InMemoryEmbeddingRetriever(store, top_k=3))
pipeline.add_component("ranker", CohereRanker(model="onnx", api_base_url=url, top_k=2))
pipeline.connect("embedder.embedding", "retriever.query_embedding")
pipeline.connect("retriever.documents", "ranker.documents")
found = pipeline.run({"embedder": {"text": query}, "ranker": {"query": query}})["ranker"]["documents"]
print(json.dumps({document.content: document.score for document in found}))
