import sys

from dmlsweep.sweep.worker.fork_client import delegate

status = delegate(sys.argv[1:])
if status is None:
    from dmlsweep.cli import main

    status = main()
raise SystemExit(status)
