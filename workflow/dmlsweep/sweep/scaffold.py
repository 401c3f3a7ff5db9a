"""Makes a folder in which `snakemake` runs a study."""

import shutil
from pathlib import Path

from dmlsweep.errors import InputError, unknown

_PACKAGE = Path(__file__).parents[1]
# A wheel carries a copy of the checkout's workflow files; see pyproject.toml.
_SOURCE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parents[1]
_PATTERNS = ("Snakefile", "workflow/rules/*.smk", "workflow/studies/*", "profiles/*/*.yaml")


def create(folder: Path, study: str | None) -> None:
    """Copy the workflow, with the shipped `study` as its config.yaml. Nothing is overwritten."""
    studies = {path.stem: path for path in (_SOURCE / "workflow/studies").glob("*.yaml")}
    studies["alanazi2022"] = _SOURCE / "config.yaml"
    name = (study or "alanazi2022").removesuffix(".yaml")
    if name not in studies:
        raise InputError(
            f"{unknown('study', name, studies)} There are: {', '.join(sorted(studies))}"
        )
    copies = {folder / "config.yaml": studies[name]}
    for pattern in _PATTERNS:
        files = (path for path in _SOURCE.glob(pattern) if path.is_file())
        copies.update({folder / path.relative_to(_SOURCE): path for path in files})
    for target, source in copies.items():
        if target.exists() and target.read_bytes() != source.read_bytes():
            raise InputError(f"{target} exists and differs; move it or choose another folder")
    link = folder / "slurm"
    if link.exists() and link.resolve() != (folder / "profiles/slurm").resolve():
        raise InputError(f"{link} exists; move it or choose another folder")
    for target, source in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            shutil.copyfile(source, target)
    if not link.exists():
        # `--profile slurm` does not look in profiles/.
        link.symlink_to("profiles/slurm", target_is_directory=True)
