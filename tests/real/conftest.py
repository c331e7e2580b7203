import pytest
from support.apps import ANTHROPIC, BEDROCK, Sandbox, only_loopback
from support.upstream import Upstream


@pytest.fixture
def sandbox(tmp_path):
    """Whatever a test starts after this is in its namespace too."""
    with only_loopback():
        yield Sandbox(tmp_path)


@pytest.fixture
def stand_in(sandbox):
    with Upstream() as server:
        yield server


@pytest.fixture(params=[ANTHROPIC, BEDROCK], ids=lambda host: host.kind)
def host(request):
    return request.param
