"""The argument parser. Command handlers import their dependencies lazily, to keep ``--help`` fast."""

import argparse

from sparseharmonic.app.cli import answers, bench, classes, pools, results, serve, sheets

_EPILOG = """\
Data goes to stdout and messages to stderr. Exit codes: 0 done; 1 bad input, nothing changed;
2 usage error; 3 full disk, too little memory or no permission; 4 nothing to hand out or undo."""


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"sparseharmonic {version('sparseharmonic')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sparseharmonic",
        description="Label the most informative items of a pool, and infer the labels of the rest.",
        epilog=_EPILOG,
    )
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    pools.add_parsers(commands)
    sheets.add_parsers(commands)
    answers.add_parsers(commands)
    serve.add_parsers(commands)
    classes.add_parsers(commands)
    results.add_parsers(commands)
    bench.add_parser(commands)
    return parser
