"""A request that is not translated: it goes on to its host, with the rules' edits."""

from dataclasses import dataclass

from ...providers.apis.api import Api
from ...providers.core.errors import ApiError
from ...providers.core.steps import Call, Head, Read, ReadHead, Respond, Steps, Write
from ..incoming import Incoming
from ..observe.meter import ReplyMeter
from ..observe.recording import fingerprint
from ..observe.trace import CALLER_LEFT
from ..rules.edits import HeaderEdits, edited
from .report import Report

# A record holds bodies decompressed and without their framing.
_FRAMING_HEADERS = ("content-length", "content-encoding", "transfer-encoding", "connection")


@dataclass(slots=True)
class Forward:
    """How an exchange ends if the front is to relay it. The front tells it what it sees on the way."""

    incoming: Incoming  # as the rules left it
    api: Api
    moved: bool
    headers: HeaderEdits
    body: bytes | None  # if a rule changed it
    reply: HeaderEdits
    report: Report | None  # None for traffic that is none of Dragoman's business
    _call: Call | None = None
    _meter: ReplyMeter | None = None

    def call(self, body: bytes) -> Call:
        incoming = self.incoming
        sent = body if self.body is None else self.body
        return Call(incoming.origin, incoming.method, incoming.target, sent, edited(incoming.headers, self.headers))

    def sent(self, body: bytes | None) -> None:
        """`body` is None if it goes on unread. No replay can then tell the call from another."""
        report = self.report
        if report is None:
            return
        report.forwarding_began(self.incoming.origin)
        if report.recording:
            self._call = self.call(body or b"")
            report.recording.call(self._call, "" if body is None else fingerprint(self._call))

    def _start_metering(self, report: Report, head: Head) -> None:
        if self.incoming.method == "POST" and (report.trace.endpoint != "other" or report.must_count):
            self._meter = ReplyMeter(
                self.api.facts(report.outcome), head.headers, report.stream_wanted and head.status < 400
            )
            self.reply = {"x-dragoman-request-id": report.trace.id} | self.reply

    def saw(self, result: Head | bytes) -> None:
        report = self.report
        if report is None:
            return
        if isinstance(result, Head):
            self._start_metering(report, result)
            step = Respond(result.status, edited(result.headers, self.reply))
            report.responded(step)
            report.trace.error_status = result.status if result.status >= 400 else None
        else:
            step = Write(result)
            if self._meter:
                self._meter.feed(result)
        if report.recording and self._call:
            report.recording.outcome(self._call, result, on_the_wire=True)
            report.recording.reply(step)

    def ended(self, error: ApiError | None = None) -> None:
        report = self.report
        if report is None:
            return
        if self._meter:
            self._meter.end()
            report.forwarding_ended(self.incoming.origin)
            self._meter = None
        if error:
            report.failed(error)
            if report.trace.status == CALLER_LEFT:  # no reply had begun, so the caller gets this error
                report.trace.status = error.status
            if report.recording and self._call:
                report.recording.outcome(self._call, error)
        report.close()

    def replayed(self, body: bytes) -> Steps[Respond]:
        """As steps, for a replay to answer."""
        call = self.call(body)
        yield call
        head: Head = yield ReadHead(call, timeout=1)
        content: bytes = yield Read(call, timeout=1)
        yield Read(call, timeout=1)  # raises if the recorded reply broke off
        without_framing: HeaderEdits = dict.fromkeys(_FRAMING_HEADERS)
        return Respond(head.status, edited(head.headers, without_framing), content)
