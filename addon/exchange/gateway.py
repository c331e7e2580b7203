"""What all of a process's exchanges share."""

from dataclasses import dataclass, field

from ..observe.metrics import Metrics
from ..observe.record_file import RecordFile
from ..observe.replay import Replay
from ..observe.tally import Tally
from .setup import Setup


@dataclass(slots=True)
class Gateway:
    setup: Setup  # a reload replaces it
    records: RecordFile | None = None
    replay: Replay | None = None
    watched: bool = False  # other addons or a user interface want the flows
    draining: bool = False
    assumptions: list[str] | None = None  # a list for `explain`, which may look nothing up
    metrics: Metrics = field(default_factory=Metrics)
    tally: Tally | None = None  # only `dragoman run` keeps one

    @property
    def keeps_bodies(self) -> bool:
        return self.watched or self.records is not None or self.replay is not None

    @property
    def offline(self) -> bool:
        return self.replay is not None or self.assumptions is not None
