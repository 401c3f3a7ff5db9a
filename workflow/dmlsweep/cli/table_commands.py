"""Declare the arguments of `estimate`, `simulate` and `calibrate`, which read or write a table.

--help loads this module, so each command's own module is imported only when the command runs.
"""

import argparse
import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dmlsweep.core.estimands import ESTIMANDS, THETA


def register(commands: argparse._SubParsersAction) -> None:
    _add_estimate(commands)
    _add_simulate(commands)
    _add_calibrate(commands)


def _run_estimate(arguments: argparse.Namespace) -> int | None:
    from dmlsweep.cli.estimate import run

    return run(arguments)


def _run_simulate(arguments: argparse.Namespace) -> None:
    from dmlsweep.cli.simulate import run

    run(arguments)


def _run_calibrate(arguments: argparse.Namespace) -> None:
    from dmlsweep.cli.calibrate import run

    run(arguments)


class _StoreOnce(argparse.Action):
    """Refuse a repeated option, such as `--cluster`, of which argparse would keep the last."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        parsed: argparse.Namespace,
        value: Any,
        flag: str | None = None,
    ) -> None:
        stored = vars(parsed).setdefault("stored_options", set())
        if self.dest in stored:
            raise argparse.ArgumentError(self, "takes one value, but is given more than once")
        stored.add(self.dest)
        setattr(parsed, self.dest, value)


def _add_command(
    commands: argparse._SubParsersAction,
    name: str,
    summary: str,
    run: Callable[[argparse.Namespace], int | None],
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
    # It becomes the action of every option that names none.
    parser.register("action", None, _StoreOnce)
    # So that "-99,999" is a value, as it is from Python 3.14 on, and no unknown option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    parser.set_defaults(run=run)
    return parser


def _add_estimate(commands: argparse._SubParsersAction) -> None:
    summary = "estimate an effect from your own table"
    parser = _add_command(commands, "estimate", summary, _run_estimate)
    table = _add_table_arguments(parser)
    table.add_argument(
        "--missing",
        choices=("drop", "impute"),
        help="for rows with a missing control (default: drop, if that loses at most 30%%)",
    )
    table.add_argument("--imputations", type=int, default=20, metavar="N", help="default: 20")

    effect = parser.add_argument_group("effect")
    *others, last = (each.name for each in ESTIMANDS.values() if each is not THETA)
    estimands = f"{THETA.name} (the default), {', '.join(others)} or {last}"
    _add_list_option(effect, "--estimand", estimands, "E")
    _add_list_option(
        effect, "--instruments", "columns that act on the outcome through the treatment alone"
    )
    effect.add_argument("--baseline", metavar="LEVEL", help="set each other arm against this one")
    effect.add_argument(
        "--level", type=_proportion, default=0.95, help="of intervals (default: 0.95)"
    )

    fit = parser.add_argument_group("estimation")
    _add_list_option(
        fit, "--method", "one or more, such as dml-rf or mine.py:fit (default: dsl-plus)", "M"
    )
    _add_set_option(fit, "options such as folds=2 pooling=average, for each method that has them")
    fit.add_argument(
        "--repeats",
        type=_whole_number_from(1),
        metavar="N",
        help="sample splits (default: 2 to 10, by size)",
    )
    fit.add_argument(
        "--seed", type=_whole_number_from(0), default=0, help="fixes the result (default: 0)"
    )
    fit.add_argument(
        "--threads", type=_whole_number_from(1), metavar="N", help="default: all granted cores"
    )

    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="print one object per estimate")
    output.add_argument(
        "--plot", type=Path, metavar="FILE", help="intervals and propensities: .png, .pdf, .svg"
    )
    output.add_argument(
        "--residuals", type=Path, metavar="FILE", help="out-of-fold residuals by input row"
    )


def _add_simulate(commands: argparse._SubParsersAction) -> None:
    summary = "write one simulated table with a known effect"
    parser = _add_command(commands, "simulate", summary, _run_simulate)
    parser.add_argument("design", help="such as alanazi2022 or mine.py:make")
    _add_set_option(parser, "the design's parameters, such as n=500 p=20")
    parser.add_argument("--seed", type=_whole_number_from(0), help="default: a fresh draw")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help=".csv, .tsv or .parquet (default: CSV on standard output)",
    )


def _add_calibrate(commands: argparse._SubParsersAction) -> None:
    summary = "write a study that tests estimators on data like yours"
    parser = _add_command(commands, "calibrate", summary, _run_calibrate)
    table = _add_table_arguments(parser)
    table.add_argument(
        "--missing", choices=("drop",), help="drop incomplete rows, even if they are over 30%%"
    )
    study = parser.add_argument_group("study")
    _add_list_option(study, "--method", "the estimators to compare", "M")
    _add_list_option(
        study, "--truth", "the learners that fit g and m (default: lasso,boosting)", "LEARNER"
    )
    study.add_argument("--theta", type=float, help="the true effect (default: a lasso's estimate)")
    study.add_argument(
        "--replications", type=_whole_number_from(1), default=200, metavar="N", help="default: 200"
    )
    study.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("calibrated.yaml"),
        metavar="FILE",
        help="the study file; the coded table goes beside it (default: calibrated.yaml)",
    )


def _add_table_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the options that `inputs.load_table` reads, and return their group."""
    parser.add_argument("file", type=Path, help="a text, xlsx, Parquet, Stata, SPSS or SAS file")
    table = parser.add_argument_group("table")
    table.add_argument("--outcome", required=True, metavar="Y", help="the outcome's column")
    table.add_argument("--treatment", required=True, metavar="D", help="the treatment's column")
    _add_list_option(table, "--controls", "default: all other columns")
    _add_list_option(table, "--exclude", "columns that are not controls")
    _add_list_option(table, "--categorical", "controls whose numbers are only codes")
    table.add_argument("--cluster", metavar="C", help="the column that groups dependent rows")
    _add_list_option(table, "--absorb", "fixed effects, such as a panel's unit and period")
    table.add_argument("--weights", metavar="W", help="the column of sample weights")
    table.add_argument("--by", metavar="G", help="also estimate the effect in each level of G")
    table.add_argument("--treated", metavar="LEVEL", help="of a two-valued treatment")
    table.add_argument("--event", metavar="LEVEL", help="of a two-valued outcome")
    _add_list_option(table, "--missing-codes", "values that mean missing, such as 999,-99", "CODES")
    table.add_argument("--sheet", metavar="NAME", help="default: the one with these columns")
    table.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="'.' or ','")
    table.add_argument("--encoding", metavar="NAME", help="if not Unicode or Western European")
    return table


def _add_list_option(
    group: argparse._ActionsContainer, flag: str, help: str, metavar: str = "A,B"
) -> None:
    """Add an option that takes names between commas, quoted as in CSV, and may be repeated."""

    def split(text: str) -> list[str]:
        return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) if name]

    group.add_argument(flag, type=split, action="extend", metavar=metavar, help=help)


def _add_set_option(group: argparse._ActionsContainer, help: str) -> None:
    group.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help=help
    )


def _whole_number_from(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least}, not {text!r}")
        return int(text)

    return parse


def _proportion(text: str) -> float:
    """Parse a decimal number that lies strictly between 0 and 1."""
    if not re.fullmatch(r"0?\.\d*[1-9]\d*", text):
        raise argparse.ArgumentTypeError(f"expected a share such as 0.95, not {text!r}")
    return float(text)
