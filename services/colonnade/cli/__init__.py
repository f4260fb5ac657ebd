"""The `colonnade` command. A subcommand's code is imported only when it runs."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from colonnade_core.errors import ColonnadeError, InputError, PolicyError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command: 0 is success, 2 bad input, bad usage or a refusal, and 1 anything else."""
    atexit.register(gc.freeze)  # Spares a last, slow search for garbage among the libraries.
    try:
        _unwind_on_signals()
        _buffer_output()
        from colonnade.cli.commands import build_parser  # Importing it can fail, as on Windows.

        parser = build_parser()
        if not (sys.argv[1:] if argv is None else argv):
            parser.print_help(sys.stderr)
            return 2
        args = parser.parse_args(argv)
        module, function = args.target.split(":")
        status = getattr(import_module(f"{__name__}.{module}"), function)(args) or 0
        sys.stdout.flush()
    except BrokenPipeError:
        _abandon_output()
        return 0  # The reader has what it wants.
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 1
    except (InputError, PolicyError) as error:
        return _fail(str(error), 2)
    except ColonnadeError as error:
        return _fail(str(error), 1)
    except OSError as error:
        _abandon_output()
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except Exception as error:
        if os.environ.get("COLONNADE_DEBUG"):
            raise
        return _fail(f"unexpected {error!r}\nSet COLONNADE_DEBUG=1 to see where it arose.", 1)
    return status


def _unwind_on_signals() -> None:
    """Make every request to stop unwind the stack once, so that cleaning up runs to its end."""
    names = ("SIGINT", "SIGTERM", "SIGHUP")
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    # A signal that the caller ignores, as `nohup` does, stays ignored.
    numbers = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)


def _buffer_output() -> None:
    """Undo PYTHONUNBUFFERED, under which a write that is cut short, by a full disk say, passes."""
    if isinstance(raw := getattr(sys.stdout, "buffer", None), io.FileIO):
        buffered = io.BufferedWriter(io.FileIO(raw.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(buffered, sys.stdout.encoding, line_buffering=True)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack a column's characters.
        sys.stdout.reconfigure(errors="backslashreplace")


def _abandon_output() -> None:
    """Drop what cannot be written, or Python's flush at exit would fail on it again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int) -> int:
    print(f"error: {message}", file=sys.stderr)
    return status
