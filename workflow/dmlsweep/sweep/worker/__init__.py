"""The jobs that compute replications. They read a frozen cell, and never the study file.

`job` holds the two kinds of job, a pilot and a shard. It has `runner` compute each `replication`
in a `child` process, which `supervisor` watches for crashes and time-outs, and it saves the rows
through `progress`. Before it adds to rows that other versions computed, `audit` replays a few.

On one machine, `fork_client` hands each job to `fork_server`, which has the libraries loaded.
"""
