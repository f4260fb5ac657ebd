"""What a node may log of a live call that fails."""

import traceback

import pytest

from colonnade.scoring.errors import hiding_cells
from colonnade_core.errors import InputError

PERSON = "c-1042"


@pytest.mark.parametrize("kind", [InputError, KeyError])
def test_an_error_keeps_its_kind_and_loses_its_cells(kind):
    with pytest.raises(Exception) as caught, hiding_cells():
        raise kind(PERSON)
    logged = "".join(traceback.format_exception(caught.value))
    assert kind.__name__ in logged and PERSON not in logged
