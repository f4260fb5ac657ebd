"""Fixtures that any test may use."""

import pytest

from support.federation import federation  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def _spare_the_users_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLONNADE_HOME", str(tmp_path_factory.mktemp("default-home")))
        yield
