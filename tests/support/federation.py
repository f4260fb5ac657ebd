"""One federation of real processes for the whole test session."""

import pytest

from colonnade import Source

HOLDERS = ("bank", "telco", "insurer")


@pytest.fixture(scope="session")
def federation(tmp_path_factory):
    """Nodes for HOLDERS and an arbiter. `.nodes` and `.connection` are the layers beneath."""
    import polars as pl

    from colonnade import local_federation

    tables = dict.fromkeys(HOLDERS, pl.DataFrame({"id": ["1"], "x": [0.0]}))
    with local_federation(home=tmp_path_factory.mktemp("home"), **tables) as started:
        yield started


def share(federation, *, id=None, **tables):
    """Give holders a frame, a path or a `Source` each, and return them joined."""
    return federation.add(
        **{
            holder: table if isinstance(table, Source) else Source(table, id=id)
            for holder, table in tables.items()
        }
    )


def named(data):
    """Return joined data as the command line names it."""
    return [f"{ref.holder}:{ref.dataset}" for ref in data.refs]
