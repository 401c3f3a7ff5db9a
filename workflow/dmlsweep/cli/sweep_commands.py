"""The commands that serve a sweep, and `dmlsweep job`, which its Snakemake rules run.

Each command imports what it needs only when it runs, so that `--help` and every job start quickly.
"""

import argparse
import atexit
import gc
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dmlsweep.sweep.study.grid import Study


def register(commands: argparse._SubParsersAction) -> None:
    def add(
        name: str, run: Callable, summary: str, reads_study: bool = True
    ) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(run=run)
        if reads_study:
            _add_study_arguments(parser)
        return parser

    init = add("init", _init, "make a folder for studies", reads_study=False)
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument("--study", metavar="NAME", help="a shipped study (default: alanazi2022)")

    status = add("status", _status, "count a study's done, failed and missing replications")
    status.add_argument("--json", action="store_true", help="print JSON")

    add("report", _report, "write a study's tables and figures from what has finished so far")

    replay = add("replay", _replay, "run one replication again here, with its traceback")
    replay.add_argument("cell", help="a cell's id, as `dmlsweep status` shows it")
    replay.add_argument("replication", type=int, help="its number, from 0")

    retry = add("retry", _retry, "run a study's failed replications again, through snakemake")
    retry.add_argument("--cores", "-c", metavar="N", help="run here on N cores (default: all)")
    retry.add_argument("--profile", help="run with a Snakemake profile, such as slurm")

    clean = add("clean", _clean, "list the stored cells that no study uses")
    clean.add_argument("--yes", action="store_true", help="delete them")

    _register_jobs(commands)


def _add_study_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--configfile",
        type=Path,
        default=Path("config.yaml"),
        metavar="STUDY",
        help="the study file (default: config.yaml)",
    )
    parser.add_argument(
        "--config",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="override the study's keys, as for snakemake",
    )


def _load_study(arguments: argparse.Namespace) -> "Study":
    from dmlsweep.sweep.study.grid import Study
    from dmlsweep.sweep.study.study_file import read_overrides

    return Study.load([arguments.configfile], read_overrides(arguments.config))


def _study_arguments(arguments: argparse.Namespace) -> list[str]:
    """The arguments that give another command the same study."""
    overrides = ["--config", *arguments.config] if arguments.config else []
    return ["--configfile", str(arguments.configfile), *overrides]


def _init(arguments: argparse.Namespace) -> None:
    from dmlsweep.sweep.scaffold import create

    create(arguments.folder, arguments.study)
    print(f"The study is {arguments.folder / 'config.yaml'}. In that folder, run:")
    print("  snakemake -n                to see what it will cost")
    print("  snakemake --cores all       to run it here")
    print("  snakemake --profile slurm   to run it on a cluster")


def _status(arguments: argparse.Namespace) -> None:
    from dmlsweep.sweep.study.status import as_text, survey

    state = survey(_load_study(arguments))
    if arguments.json:
        print(json.dumps(state, indent=2))
    else:
        print(as_text(state, _study_arguments(arguments)))


def _report(arguments: argparse.Namespace) -> None:
    from dmlsweep.report import write_report

    study = _load_study(arguments)
    study.check_stored()
    partial = _write_tables(study.results, study.description())["partial"]
    write_report(study.folder)
    remark = ", marked as partial" if partial else ""
    print(f"Wrote {study.folder / 'report.html'}{remark}.")


def _write_tables(results: Path, description: dict[str, Any]) -> dict[str, Any]:
    """Collect and summarise the study's rows, and return the content of study.json."""
    from dmlsweep.report import discard, write_summary
    from dmlsweep.sweep.store.collect import collect

    folder = results / description["name"]
    # What was made from the old rows goes first, so that no interruption leaves old and new mixed.
    discard(folder)
    for name in ("summary.parquet", "summary.csv"):
        (folder / name).unlink(missing_ok=True)
    collected = collect(results, description)
    write_summary(folder)
    return collected


def _replay(arguments: argparse.Namespace) -> int:
    import traceback

    from dmlsweep.sweep.study.failures import replay

    error = replay(_load_study(arguments), arguments.cell, arguments.replication)
    if error is None:
        return 0
    traceback.print_exception(error)
    return 1


def _retry(arguments: argparse.Namespace) -> None:
    from dmlsweep.pipeline import launch
    from dmlsweep.sweep.study.failures import forget_failures

    count = forget_failures(_load_study(arguments))
    print(f"Retrying {count} failed replications.", flush=True)
    command = launch.command(arguments.cores, arguments.profile)
    os.execv(sys.executable, [*command, *_study_arguments(arguments)])


def _clean(arguments: argparse.Namespace) -> None:
    from tqdm import tqdm

    from dmlsweep.sweep.store import clean
    from dmlsweep.sweep.study.grid import cells_to_keep

    def size(count: int) -> str:
        return tqdm.format_sizeof(count, "B")

    study = _load_study(arguments)
    if arguments.yes:
        unused = clean.delete_unused(study.results, cells_to_keep(study))
    else:
        unused = clean.find_unused(study.results, cells_to_keep(study))
    for each in unused:
        print(f"{size(each.size):>7}  {each.path}  {each.reason}")
    total = f"{len(unused):,} in all, {size(sum(each.size for each in unused))}"
    if not unused:
        print(f"Every cell in {study.results} is in use.")
    elif arguments.yes:
        print(f"Deleted: {total}.")
    else:
        print(f"Unused: {total}. Add --yes to delete them.")


def _register_jobs(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("job", description="One job of a sweep. Snakemake runs these.")
    parser.add_argument("rule", choices=["pilot", "shard", "tables", "report"])
    parser.add_argument("path", type=Path, help="the job's output; for tables, the frozen run")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--planned", type=int, default=1, help="the replications of the cell")
    parser.set_defaults(run=_job)


def _job(arguments: argparse.Namespace) -> None:
    # Collecting numba's and matplotlib's objects at exit would cost every job a fifth of a second.
    atexit.register(gc.freeze)
    path = arguments.path
    if arguments.rule == "pilot":
        from dmlsweep.sweep.worker.job import run_pilot

        run_pilot(path.parent, arguments.threads)
    elif arguments.rule == "shard":
        from dmlsweep.sweep.worker.job import run_shard

        run_shard(path, arguments.planned, arguments.threads)
    elif arguments.rule == "tables":
        run = json.loads(path.read_bytes())
        _write_tables(Path(run["results"]), run["study"])
    else:
        from dmlsweep.report import write_report

        write_report(path.parent)
