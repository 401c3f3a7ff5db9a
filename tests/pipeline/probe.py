"""A plug-in estimator that tests can watch and steer through the files in its folder."""

import json
import os
import resource
import secrets
import subprocess
import time
from pathlib import Path

import numpy as np

from dmlsweep import Estimate
from dmlsweep.core import parallel

HERE = Path(__file__).parent
SHIFT = 0.0
fits = 0


def fit(data, rng, scale=1.0):
    global fits
    fits += 1
    estimate = float(np.polyfit(data.d, data.y, 1)[0] + scale * rng.normal() + SHIFT)
    se = 0.1 + rng.random()
    if (HERE / "hold").exists() or (HERE / "full").exists():
        # The third fit is slow enough to be saved. The fourth is not, and the fifth is disturbed.
        if fits == 3:
            time.sleep(1.1)
        if fits == 5:
            disturb()
    (HERE / "calls" / f"{estimate.hex()}_{secrets.token_hex(4)}").touch()
    if (HERE / "fail").exists() and rng.random() < failing_share():
        raise RuntimeError("the probe was told to fail")
    return Estimate(estimate, se)


def failing_share():
    # Read by another program, as a file that the plug-in opened would count as its code.
    return float(subprocess.check_output(["cat", HERE / "fail"]))


def disturb():
    if (HERE / "full").exists():
        # From here on, a write of the job stops partway, as on a full disk.
        resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, (500, 500))
        return
    about = {
        "pid": os.getpid(),
        "supervisor": os.getppid(),
        "job": os.environ.get("SLURM_JOB_ID"),
        "node": os.environ.get("SLURMD_NODENAME"),
        "threads": parallel._threads.get(),
    }
    draft = HERE / f"draft-{os.getpid()}"
    draft.write_text(json.dumps(about))
    draft.rename(HERE / f"waiting-{os.getpid()}")
    while (HERE / "hold").exists():
        time.sleep(0.05)
