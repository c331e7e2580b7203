import pytest
from dragoman.providers.text.token_counter import TokenCounter
from support.models import WORDS, write_tokenizer


@pytest.mark.parametrize("marks_start", [False, True])
def test_ids_are_decoded_without_a_first_token_that_the_server_will_add(tmp_path, marks_start):
    counter = TokenCounter(str(write_tokenizer(tmp_path, marks_start)), tmp_path)
    assert counter.decode([1, 2, 1]).split() == [WORDS[1], WORDS[2], WORDS[1]][marks_start:]
    for unknown in (-1, len(WORDS), 2**40):
        with pytest.raises(ValueError, match="no token"):
            counter.decode([2, unknown])
