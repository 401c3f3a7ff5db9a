"""The folder in which `snakemake` runs a study. Its rules stay in the installed package."""

import itertools
import shutil
from pathlib import Path

from dmlsweep.core.files import replacing
from dmlsweep.errors import InputError, unknown

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries a copy of the checkout's workflow files; see pyproject.toml.
_SOURCE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parents[1]

RULES = _SOURCE / "workflow/rules/sweep.smk"
SNAKEFILE = _SOURCE / "Snakefile"
STATE = Path(".snakemake/dmlsweep")
RUN_FILE = STATE / "run.json"

# Copied once, and the user's from then on.
_STARTING_POINTS = ("workflow/studies/*.yaml", "profiles/*/*.yaml")
# Release 0.1.0 copied these, and the Snakefile that includes them.
_COPIED_RULES = ("workflow/rules/reduce.smk", "workflow/rules/replicate.smk")


def create(folder: Path, study: str | None) -> Path | None:
    """Make the folder, or bring it up to date. Return where any replaced files were put.

    The shipped `study` becomes its config.yaml.
    """
    snakefile, config, link = folder / "Snakefile", folder / "config.yaml", folder / "slurm"
    text = snakefile.read_bytes() if snakefile.exists() else None
    is_current = text is not None and b"dmlsweep.RULES" in text
    if text is not None and not is_current and b"dmlsweep.sweep.session" not in text:
        raise InputError(f"{snakefile} exists and is not dmlsweep's; choose another folder")
    shipped = _shipped(study or "alanazi2022")
    if study and config.exists() and config.read_bytes() != shipped.read_bytes():
        raise InputError(f"{config} exists and differs; move it, or leave out --study")
    if text is None and link.exists() and link.resolve() != (folder / "profiles/slurm").resolve():
        raise InputError(f"{link} exists; move it or choose another folder")

    copies = {config: shipped} if study or text is None else {}
    for pattern in _STARTING_POINTS:
        copies.update({folder / path.relative_to(_SOURCE): path for path in _SOURCE.glob(pattern)})
    for target, source in copies.items():
        if not target.exists() and not target.is_symlink():
            _copy(source, target)
    if not link.exists() and not link.is_symlink():
        # `--profile slurm` does not look in profiles/.
        link.symlink_to("profiles/slurm", target_is_directory=True)
    if text is None:
        _copy(SNAKEFILE, snakefile)
    elif not is_current:
        return _replace_copied_rules(folder)
    return None


def _shipped(study: str) -> Path:
    studies = {path.stem: path for path in (_SOURCE / "workflow/studies").glob("*.yaml")}
    studies["alanazi2022"] = _SOURCE / "config.yaml"
    name = study.removesuffix(".yaml")
    if name not in studies:
        raise InputError(
            f"{unknown('study', name, studies)} There are: {', '.join(sorted(studies))}"
        )
    return studies[name]


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as draft:
        shutil.copyfile(source, draft)


def _replace_copied_rules(folder: Path) -> Path:
    """The user may have edited them, so they are kept. An interruption loses nothing."""
    names = (f"workflow/replaced{f'-{count}' if count > 1 else ''}" for count in itertools.count(1))
    kept = next(folder / name for name in names if not (folder / name).exists())
    rules = [folder / name for name in _COPIED_RULES if (folder / name).is_file()]
    for path in (folder / "Snakefile", *rules):
        _copy(path, kept / path.name)
    _copy(SNAKEFILE, folder / "Snakefile")
    for path in rules:
        path.unlink()
    return kept
