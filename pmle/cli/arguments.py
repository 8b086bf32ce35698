"""The commands and their options."""

import argparse

from pmle import __version__
from pmle.cli import commands

_OPTIONS: dict[str, dict] = {
    "--json": {"action": "store_true", "help": "print JSON at full precision"},
    "--data": {"metavar": "FILE", "help": "use this data file instead"},
    "--set": {
        "metavar": "KEY=VALUE",
        "action": "append",
        "default": [],
        "help": "override a key, as in model.components=3",
    },
    "--posterior": {"action": "store_true", "help": "also sample the posterior"},
    "--jobs": {"metavar": "N", "type": int, "default": 1, "help": "use N local processes"},
    "--scheduler": {"metavar": "ADDRESS", "help": "use the Dask cluster at this address"},
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pmle",
        description="Checked maximum-likelihood fits from a YAML file.",
        epilog="Exit codes: 0 done, 1 a run does not reproduce, 2 bad input, 3 no estimate.",
    )
    parser.add_argument("--version", action="version", version=f"pmle {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, *options: str) -> argparse.ArgumentParser:
        own = subparsers.add_parser(name, help=summary, description=summary)
        own.set_defaults(command=getattr(commands, name))
        for option in options:
            own.add_argument(option, **_OPTIONS[option])
        return own

    fit = command("fit", "fit a config and print the result", *_OPTIONS)
    fit.add_argument("configs", metavar="CONFIG", nargs="+")
    fit.add_argument("--out", metavar="DIR", help="save the run and its report here")
    check = command("check", "say how a config and its data are understood", "--data", "--set")
    check.add_argument("config", metavar="CONFIG")
    init = command("init", "write a starter config for a data file", "--set")
    init.add_argument("data", metavar="DATA")
    init.add_argument("--out", metavar="FILE", help="write it here, and not to standard output")
    command("show", "print a saved run", "--json").add_argument("run", metavar="RUN")
    rerun = command(
        "rerun", "repeat a run and say whether it reproduces", "--data", "--jobs", "--scheduler"
    )
    rerun.add_argument("run", metavar="RUN")
    compare = command("compare", "rank runs of the same data", "--json", "--jobs", "--scheduler")
    compare.add_argument("runs", metavar="RUN", nargs="+")
    compare.add_argument(
        "--simulations", metavar="N", type=int, default=99, help="for a bootstrap test"
    )
    predict = command("predict", "give rows their means, quantiles and scores, as CSV")
    predict.add_argument("run", metavar="RUN")
    predict.add_argument("data", metavar="DATA", nargs="?", help="default: the fitted rows")
    for option, value, meaning in (
        ("--quantiles", "P", "add these quantiles, as in --quantiles 0.05 0.95"),
        ("--above", "Y", "add the chance of exceeding each value"),
        ("--below", "Y", "add the chance of each value or less"),
    ):
        predict.add_argument(
            option, metavar=value, type=float, nargs="+", action="extend", help=meaning
        )
    predict.add_argument(
        "--source", choices=("mle", "posterior"), default="mle", help="default: mle"
    )
    simulate = command("simulate", "draw new rows, as CSV")
    simulate.add_argument("run", metavar="RUN")
    simulate.add_argument(
        "-n", "--n", "--rows", type=int, help="how many; default: as many as were fitted"
    )
    simulate.add_argument("--seed", type=int, help="default: the run's")
    simulate.add_argument("--data", metavar="FILE", help="covariates; default: the fitted rows'")
    for rows in (predict, simulate):
        rows.add_argument(
            "--out", metavar="FILE", help="write a new file, and not to standard output"
        )
    experiment = command("experiment", "run a grid or a simulation study", *_OPTIONS)
    experiment.add_argument("config", metavar="CONFIG")
    experiment.add_argument("--out", metavar="DIR", help="save here, and resume from here")
    command("families", "list the families")
    command("schema", "print the config's JSON Schema")
    return parser
