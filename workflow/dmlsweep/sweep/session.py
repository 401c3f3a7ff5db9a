"""What the Snakefile of a folder from release 0.1.0 imports."""

import sys
from typing import Any


class Session:
    def __init__(self, workflow: Any) -> None:
        sys.exit(
            "dmlsweep: this folder has the rules of an earlier release. Run `dmlsweep init .`"
            " here, which leaves your study, profiles, plug-ins and results as they are."
        )
