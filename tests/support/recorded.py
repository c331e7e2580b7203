"""An offline proxy that keeps its records in a list."""

from .fakes import claude
from .offline import routed


class Records(list):
    def add(self, make_record, size):
        self.append(make_record())

    def __bool__(self):
        return True


def recording(kind="anthropic", model="claude-sonnet-4-5", *replies, **route):
    proxy = routed(kind, model, *replies or [claude("ok")], **route)
    proxy.gateway.records = Records()
    return proxy
