"""The folder in which `snakemake` runs a study, as `dmlsweep init` makes it.

The folder gets a Snakefile, a study and the profiles. The rules stay in the installed package, so
an upgrade of dmlsweep needs no change to the folder.
"""

import shutil
from pathlib import Path

from dmlsweep.core.files import replacing
from dmlsweep.errors import InputError, unknown

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries a copy of the checkout's workflow files; see pyproject.toml.
_SOURCE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parents[1]

RULES = _SOURCE / "workflow/rules/sweep.smk"
SNAKEFILE = _SOURCE / "Snakefile"
# Within the study's folder: the lock, and the study as it was frozen for the running jobs.
STATE = Path(".snakemake/dmlsweep")
RUN_FILE = STATE / "run.json"

# The study that the checkout's config.yaml holds.
_DEFAULT_STUDY = "alanazi2022"
# These are copied once, and are the user's to edit from then on.
_STARTING_POINTS = ("workflow/studies/*.yaml", "profiles/*/*.yaml")


def create(folder: Path, study: str | None) -> None:
    """Make the folder, or add the files that it lacks. No file is ever overwritten.

    The shipped study named `study` becomes its config.yaml.
    """
    snakefile = folder / "Snakefile"
    config = folder / "config.yaml"
    # `--profile slurm` does not look in profiles/, so it needs this link.
    link = folder / "slurm"

    is_new = not snakefile.exists()
    if not is_new and b"dmlsweep.RULES" not in snakefile.read_bytes():
        raise InputError(f"{snakefile} exists and is not dmlsweep's; choose another folder")
    shipped = _shipped_study(study or _DEFAULT_STUDY)
    if study and config.exists() and config.read_bytes() != shipped.read_bytes():
        raise InputError(f"{config} exists and differs; move it, or leave out --study")
    if is_new and link.exists() and link.resolve() != (folder / "profiles/slurm").resolve():
        raise InputError(f"{link} exists; move it or choose another folder")

    if study or is_new:
        _copy_if_absent(shipped, config)
    for pattern in _STARTING_POINTS:
        for source in _SOURCE.glob(pattern):
            _copy_if_absent(source, folder / source.relative_to(_SOURCE))
    if not link.exists() and not link.is_symlink():
        link.symlink_to("profiles/slurm", target_is_directory=True)
    # This comes last, so that a folder whose making was interrupted still counts as new.
    if is_new:
        _copy(SNAKEFILE, snakefile)


def _shipped_study(study: str) -> Path:
    studies = {path.stem: path for path in (_SOURCE / "workflow/studies").glob("*.yaml")}
    studies[_DEFAULT_STUDY] = _SOURCE / "config.yaml"
    name = study.removesuffix(".yaml")
    if name not in studies:
        raise InputError(
            f"{unknown('study', name, studies)} There are: {', '.join(sorted(studies))}"
        )
    return studies[name]


def _copy_if_absent(source: Path, target: Path) -> None:
    if not target.exists() and not target.is_symlink():
        _copy(source, target)


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as draft:
        shutil.copyfile(source, draft)
