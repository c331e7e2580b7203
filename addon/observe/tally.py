"""What became of an app's calls, for the line that `dragoman run` ends with."""

from dataclasses import dataclass, field

from .trace import FORWARDED, UPGRADE_REQUIRED, Trace

_MAX_HOSTS = 20


@dataclass(slots=True)
class Tally:
    translated: int = 0
    failed: int = 0  # of those that were translated
    forwarded: int = 0
    failed_after_forwarding: int = 0  # of those that named a model
    refused: int = 0  # by the proxy itself, before any provider was tried
    first_refusal: str | None = None
    saw_model_call: bool = False
    other_hosts: list[str] = field(default_factory=list[str])  # the app went to these, and they are not intercepted
    has_more_hosts: bool = False

    def count_call(self, trace: Trace) -> None:
        if trace.asked is not None:
            self.saw_model_call = True
        if trace.provider == FORWARDED:
            self.forwarded += 1
            if trace.error_status and trace.asked is not None:
                self.failed_after_forwarding += 1
        elif trace.attempts:
            self.translated += 1
            if trace.error_status:
                self.failed += 1
        elif trace.error_status:
            self.refused += trace.error_status != UPGRADE_REQUIRED
            self.first_refusal = self.first_refusal or trace.error

    def note_other_host(self, host: str, port: int) -> None:
        address = host if port in (80, 443) else f"{host}:{port}"
        if address in self.other_hosts:
            return
        if len(self.other_hosts) < _MAX_HOSTS:
            self.other_hosts.append(address)
        else:
            self.has_more_hosts = True
