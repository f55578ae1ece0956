"""The ``bids-petquant`` command."""

import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from bids_petquant.cli.environment import prepare_environment
from bids_petquant.cli.parser import LEVELS, build_parser
from bids_petquant.core.errors import PetQuantError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments`, and return its exit code."""
    return guarded(lambda: _run(arguments))


def guarded(command: Callable[[], int]) -> int:
    """Run `command`, turning the user's problems and interruptions into a line and a code."""
    previous = signal.signal(signal.SIGTERM, _interrupt)
    try:
        return int(command())
    except PetQuantError as error:
        print(f"error: {error}", file=sys.stderr)
        return int(error.exit_code)
    except KeyboardInterrupt as stop:
        print("stopped; run the same command again to go on from here", file=sys.stderr)
        return 128 + (stop.args[0] if stop.args else signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _interrupt(number: int, _: object) -> NoReturn:
    raise KeyboardInterrupt(number)


def _run(arguments: Sequence[str] | None) -> int:
    given = vars(build_parser().parse_args(arguments))
    given["level"] = LEVELS[given["level"]]
    prepare_environment()
    from bids_petquant.cli.levels import run
    from bids_petquant.planning.config import load_settings

    config_file = given.pop("config_file", None)
    return run(load_settings(given, config_file))
