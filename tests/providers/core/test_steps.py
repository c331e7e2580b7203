"""Steps that wrap other steps."""

import pytest
from dragoman.providers.core.steps import Delegate, Write, through


def test_a_wrapper_sees_delegated_steps_and_their_failure_reaches_the_delegator():
    def inner():
        yield Write(b"inner")
        raise ValueError("broken")

    def outer():
        with pytest.raises(ValueError, match="broken"):
            yield Delegate(inner())
        yield Write(b"outer")

    def shout(step):
        yield Write(step.data.upper())

    assert list(through(outer(), shout)) == [Write(b"INNER"), Write(b"OUTER")]
