"""The argument parser, built from the fields of `Settings`."""

import argparse
import sys
from pathlib import Path
from typing import Any, NoReturn

from bids_petquant import __version__
from bids_petquant.core.errors import UsageError
from bids_petquant.core.options import Option
from bids_petquant.core.settings import GROUPS, RUNNING, Settings

LEVELS = {
    "participant": "participant",
    "subject": "participant",
    "group": "group",
    "dataset": "group",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


class _Descriptor(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from bids_petquant.cli.boutiques import descriptor_json

        sys.stdout.write(descriptor_json(parser))
        parser.exit()


def build_parser() -> Parser:
    """Options that are not given leave no trace, so that a config file can set them."""
    parser = Parser(
        prog="bids-petquant",
        usage="%(prog)s BIDS_DIR OUTPUT_DIR {participant,group} [options]",
        description="Kinetic modelling of brain PET, from PET-BIDS to regional tables and maps.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("bids_dir", metavar="BIDS_DIR", help="the raw PET-BIDS dataset")
    parser.add_argument("output_dir", metavar="OUTPUT_DIR", help="where the derivatives go")
    parser.add_argument(
        "level",
        choices=LEVELS,
        metavar="{participant,group}",
        help="fit each scan, or gather the results; 'subject' and 'dataset' mean the same",
    )
    groups = {title: parser.add_argument_group(title) for title in GROUPS}
    groups[RUNNING].add_argument(
        "--config-file",
        type=Path,
        metavar="FILE",
        help="TOML settings for the study, a tracer or a scan",
    )
    for name, field in Settings.model_fields.items():
        for option in (item for item in field.metadata if isinstance(item, Option)):
            flag = "--" + ("no-" if field.default is True else "") + name.replace("_", "-")
            add = groups[option.group].add_argument
            if option.metavar is None:
                action = "store_false" if field.default else "store_true"
                add(flag, *option.aliases, dest=name, action=action, help=option.help)
            else:
                many: dict[str, Any] = {"nargs": "+", "action": "extend"} if option.many else {}
                add(
                    flag,
                    *option.aliases,
                    dest=name,
                    metavar=option.metavar,
                    help=option.help,
                    **many,
                )
    groups[RUNNING].add_argument(
        "--bids-exec-spec",
        action=_Descriptor,
        nargs=0,
        help="print a Boutiques descriptor and exit",
    )
    groups[RUNNING].add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    return parser
