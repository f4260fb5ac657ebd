import pytest

from colonnade_core.crypto.paillier.keys import PrivateKey


@pytest.fixture(scope="session")
def _shared_key():
    return PrivateKey.generate(2048)


@pytest.fixture
def job_key(_shared_key, monkeypatch):
    """Give every job of a test one known key, with which the test can read its messages."""
    monkeypatch.setattr(PrivateKey, "generate", lambda bits: _shared_key)
    return _shared_key
