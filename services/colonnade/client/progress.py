"""A job's progress, as a bar in a terminal or a notebook and as lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from colonnade_core.progress import Progress, no_progress

_COUNTED = "{desc}: {bar} {n_fmt}/{total_fmt} [{elapsed}]"
_UNCOUNTED = "{desc} [{elapsed}]"
_SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress_bar(wanted: bool = True) -> Iterator[Progress]:
    """Show one bar, which each stage takes over."""
    if not wanted:
        yield no_progress
        return
    # A notebook's standard error is no terminal, so tqdm's own test would hide the bar there.
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield _log_lines()
        return

    from tqdm.auto import tqdm

    with tqdm(desc="starting", total=1, leave=False, miniters=0, bar_format=_UNCOUNTED) as bar:
        shown = ""

        def show(stage: str, done: int, total: int) -> None:
            nonlocal shown
            if stage != shown:
                shown = stage
                bar.bar_format = _COUNTED if total > 1 else _UNCOUNTED
                bar.set_description_str(stage, refresh=False)
                bar.reset(total or 1)
            bar.update(done - bar.n)

        yield show


def _log_lines() -> Progress:
    """Return progress fit for a log file: silence for a short job, and few lines for a long one."""
    last = time.monotonic()

    def show(stage: str, done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            print(f"{stage}: {done}/{total}" if total else stage, file=sys.stderr)

    return show
