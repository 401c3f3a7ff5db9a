"""Hands a local job to the sweep's fork server. This must import next to nothing."""

import marshal
import os

# Set to the path of the server's socket.
SERVER_VARIABLE = "DMLSWEEP_FORK_SERVER"


def delegate(arguments: list[str]) -> int | None:
    """The job's exit status, or None if it is for this process to run."""
    address = os.environ.pop(SERVER_VARIABLE, None)
    if not address or arguments[:1] != ["job"] or arguments[-2:-1] not in (["shard"], ["pilot"]):
        return None
    import socket

    request = marshal.dumps((arguments, os.getcwd(), dict(os.environ)))  # noqa: PTH109
    try:
        with socket.socket(socket.AF_UNIX) as server:
            server.connect(address)
            socket.send_fds(server, [b"."], [1, 2])
            server.sendall(request)
            status = server.recv(1)
    except OSError:
        return None
    except KeyboardInterrupt:
        return 130
    return status[0] if status else None
