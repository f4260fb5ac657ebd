"""Where a user's state is kept."""

import os
from pathlib import Path


def default_home() -> Path:
    return Path(os.environ.get("COLONNADE_HOME") or "~/.colonnade").expanduser()
