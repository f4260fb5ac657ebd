"""A job's progress, as a bar in a terminal or a notebook."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from colonnade_core.progress import Progress, no_progress

_COUNTED = "{desc}: {bar} {n_fmt}/{total_fmt} [{elapsed}]"
_UNCOUNTED = "{desc} [{elapsed}]"


@contextmanager
def progress_bar(wanted: bool = True) -> Iterator[Progress]:
    """Show one bar, which each stage takes over, if somebody is there to see it."""
    # A notebook's standard error is no terminal, so tqdm's own test would hide the bar there.
    if not (wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield no_progress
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
