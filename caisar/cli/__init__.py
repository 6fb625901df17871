"""The command line. Each command reads its arguments, calls the Python API and prints."""

import io
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from caisar.nir.errors import CaisarError, InputError

BAD_INPUT, UNDECIDED = 2, 3


def run(arguments: list[str]) -> int:
    """The exit status. Status 1 means `Invalid`, so no exception may end up as that."""
    import logging

    from caisar.cli.app import app
    from caisar.cli.console import say

    try:
        app(arguments, prog_name="caisar")
    except SystemExit as end:
        # Typer turns Ctrl-C and a closed pipe into statuses of its own.
        cut_short = end.code == 128 + signal.SIGINT or isinstance(end.__context__, OSError)
        return UNDECIDED if cut_short else int(end.code or 0)
    except CaisarError as error:
        say(str(error))
        return BAD_INPUT if isinstance(error, InputError) else UNDECIDED
    except (MemoryError, OSError) as error:
        say(f"stopped: {str(error) or 'out of memory'}")
        return UNDECIDED
    except Exception as error:
        logging.getLogger("caisar.StackTrace").debug("caisar broke", exc_info=True)
        say(f"internal error: {error!r} (--ltag StackTrace shows where)")
        return UNDECIDED
    return 0


def main() -> NoReturn:
    status = UNDECIDED
    with suppress(KeyboardInterrupt):
        _handle_signals()
        _prepare_streams()
        status = run(sys.argv[1:])
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
    # A prover that ignored its limit may still be in native code, where an orderly shutdown of
    # the interpreter would hang or crash. Workers' guardians see us go, and clean up.
    os._exit(status)


def _handle_signals() -> None:
    # A shell's background job starts with SIGINT ignored, and would then ignore SIGTERM too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is not signal.SIG_IGN:  # As under `nohup`.
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))


def _prepare_streams() -> None:
    """Neither a closed stream nor a name that its encoding lacks may cost the result."""
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
        elif stream is None:
            setattr(sys, name, io.StringIO())
