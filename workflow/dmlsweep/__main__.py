"""`python -m dmlsweep`: the command line, as the Snakemake rules start it.

A local sweep's job is handed to the fork server before the command line is even imported.
"""

import sys

from dmlsweep.sweep.worker import fork_client

arguments = sys.argv[1:]
status = fork_client.delegate(arguments)
if status is None:
    from dmlsweep.cli import main

    if arguments[:1] == [fork_client.SERVER_COMMAND]:
        from dmlsweep.sweep.worker import fork_server

        fork_server.serve(arguments[1:], run_command=main)
    status = main()
raise SystemExit(status)
