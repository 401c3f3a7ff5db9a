"""Hands a local job to the sweep's fork server, and waits for its end. See fork_server.py.

Every local job starts by importing this, so it must import next to nothing.
"""

import marshal
import os

# The environment variable that holds the path of the server's socket.
SERVER_VARIABLE = "DMLSWEEP_FORK_SERVER"
# The first argument with which `python -m dmlsweep` becomes the server.
SERVER_COMMAND = "fork-server"


def delegate(arguments: list[str]) -> int | None:
    """Return the job's exit status, or None if this process must run the command itself."""
    address = os.environ.pop(SERVER_VARIABLE, None)
    if not address or not _is_pilot_or_shard(arguments):
        return None
    import socket

    request = marshal.dumps((arguments, os.getcwd(), dict(os.environ)))  # noqa: PTH109
    try:
        with socket.socket(socket.AF_UNIX) as server:
            server.connect(address)
            # The job writes straight to this process's standard output and error.
            socket.send_fds(server, [b"."], [1, 2])
            server.sendall(request)
            status = server.recv(1)
    except OSError:
        return None
    except KeyboardInterrupt:
        return 130
    return status[0] if status else None


def _is_pilot_or_shard(arguments: list[str]) -> bool:
    match arguments:
        case ["job", *_, "pilot" | "shard", _]:
            return True
    return False
