"""Shows a flow's four messages in mitmweb and in mitmproxy's console."""

from typing import Any

from mitmproxy import contentviews, http

from ..observe.records import Record
from .render import render

METADATA_KEY = "dragoman"


def _record(metadata: contentviews.Metadata) -> Any:
    return metadata.flow.metadata.get(METADATA_KEY) if metadata.flow else None


class DragomanContentview(contentviews.Contentview):
    def prettify(self, data: bytes, metadata: contentviews.Metadata) -> str:
        if record := _record(metadata):
            return render(Record.model_validate(record))
        return "Dragoman has no finished call for this flow."

    def render_priority(self, data: bytes, metadata: contentviews.Metadata) -> float:
        return 2 if _record(metadata) and isinstance(metadata.http_message, http.Response) else -1
