"""The arguments of the commands that read or write a table."""

import argparse
import csv
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def register(commands: argparse._SubParsersAction) -> None:
    _estimate(_command(commands, "estimate", "estimate an effect from your own table"))
    _simulate(_command(commands, "simulate", "write one simulated table with a known effect"))
    _calibrate(
        _command(commands, "calibrate", "write a study that tests estimators on data like yours")
    )


class _Once(argparse.Action):
    """argparse would let a second `--cluster` replace the first without a word."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        parsed: argparse.Namespace,
        value: Any,
        flag: str | None = None,
    ) -> None:
        given = vars(parsed).setdefault("given_once", set())
        if self.dest in given:
            raise argparse.ArgumentError(self, "takes one value, but is given more than once")
        given.add(self.dest)
        setattr(parsed, self.dest, value)


def _command(
    commands: argparse._SubParsersAction, name: str, summary: str
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
    parser.register("action", None, _Once)
    # So that "-99,999" is a value, as it is from Python 3.14 on, and no unknown option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    parser.set_defaults(run=lambda parsed: import_module(f"dmlsweep.cli.{name}").run(parsed))
    return parser


def _estimate(parser: argparse.ArgumentParser) -> None:
    table = _table_arguments(parser)
    table.add_argument(
        "--missing",
        choices=("drop", "impute"),
        help="for rows with a missing control (default: drop, if that loses at most 30%%)",
    )
    table.add_argument("--imputations", type=int, default=20, metavar="N", help="default: 20")

    effect = parser.add_argument_group("effect")
    _names(effect, "--estimand", "theta (the default), ate, att, sample-att or late", "E")
    _names(effect, "--instruments", "columns that act on the outcome through the treatment alone")
    effect.add_argument("--baseline", metavar="LEVEL", help="set each other arm against this one")
    effect.add_argument("--level", type=_share, default=0.95, help="of intervals (default: 0.95)")

    fit = parser.add_argument_group("estimation")
    _names(fit, "--method", "one or more, such as dml-rf or mine.py:fit (default: dsl-plus)", "M")
    _settings(fit, "options such as folds=2 pooling=average, for each method that has them")
    fit.add_argument(
        "--repeats", type=_whole(1), metavar="N", help="sample splits (default: 2 to 10, by size)"
    )
    fit.add_argument("--seed", type=_whole(0), default=0, help="fixes the result (default: 0)")
    fit.add_argument("--threads", type=_whole(1), metavar="N", help="default: all granted cores")

    output = parser.add_argument_group("output")
    output.add_argument("--json", action="store_true", help="print one object per estimate")
    output.add_argument(
        "--plot", type=Path, metavar="FILE", help="intervals and propensities: .png, .pdf, .svg"
    )
    output.add_argument(
        "--residuals", type=Path, metavar="FILE", help="out-of-fold residuals by input row"
    )


def _simulate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("design", help="such as alanazi2022 or mine.py:make")
    _settings(parser, "the design's parameters, such as n=500 p=20")
    parser.add_argument("--seed", type=_whole(0), help="default: a fresh draw")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help=".csv, .tsv or .parquet (default: CSV on standard output)",
    )


def _calibrate(parser: argparse.ArgumentParser) -> None:
    table = _table_arguments(parser)
    table.add_argument(
        "--missing", choices=("drop",), help="drop incomplete rows, even if they are over 30%%"
    )
    study = parser.add_argument_group("study")
    _names(study, "--method", "the estimators to compare", "M")
    _names(study, "--truth", "the learners that fit g and m (default: lasso,boosting)", "LEARNER")
    study.add_argument("--theta", type=float, help="the true effect (default: a lasso's estimate)")
    study.add_argument(
        "--replications", type=_whole(1), default=200, metavar="N", help="default: 200"
    )
    study.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("calibrated.yaml"),
        metavar="FILE",
        help="the study file; the coded table goes beside it (default: calibrated.yaml)",
    )


def _table_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    parser.add_argument("file", type=Path, help="a text, xlsx, Parquet, Stata, SPSS or SAS file")
    table = parser.add_argument_group("table")
    table.add_argument("--outcome", required=True, metavar="Y", help="the outcome's column")
    table.add_argument("--treatment", required=True, metavar="D", help="the treatment's column")
    _names(table, "--controls", "default: all other columns")
    _names(table, "--exclude", "columns that are not controls")
    _names(table, "--categorical", "controls whose numbers are only codes")
    table.add_argument("--cluster", metavar="C", help="the column that groups dependent rows")
    _names(table, "--absorb", "fixed effects, such as a panel's unit and period")
    table.add_argument("--weights", metavar="W", help="the column of sample weights")
    table.add_argument("--by", metavar="G", help="also estimate the effect in each level of G")
    table.add_argument("--treated", metavar="LEVEL", help="of a two-valued treatment")
    table.add_argument("--event", metavar="LEVEL", help="of a two-valued outcome")
    _names(table, "--missing-codes", "values that mean missing, such as 999,-99", "CODES")
    table.add_argument("--sheet", metavar="NAME", help="default: the one with these columns")
    table.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="'.' or ','")
    table.add_argument("--encoding", metavar="NAME", help="if not Unicode or Western European")
    return table


def _names(group: argparse._ActionsContainer, flag: str, help: str, metavar: str = "A,B") -> None:
    def split(text: str) -> list[str]:
        return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) if name]

    group.add_argument(flag, type=split, action="extend", metavar=metavar, help=help)


def _settings(group: argparse._ActionsContainer, help: str) -> None:
    group.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help=help
    )


def _whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least}, not {text!r}")
        return int(text)

    return parse


def _share(text: str) -> float:
    if not re.fullmatch(r"0?\.\d*[1-9]\d*", text):
        raise argparse.ArgumentTypeError(f"expected a share such as 0.95, not {text!r}")
    return float(text)
