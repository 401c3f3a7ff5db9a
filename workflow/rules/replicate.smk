# The jobs that compute. A cell is one estimator in one scenario, and a shard is a span of its
# replications.


wildcard_constraints:
    cell=r"[\w-]+",
    span=r"\d+-\d+",


rule pilot:
    """Choose the learners of one selected-dsl cell."""
    output:
        sweep.cells / "{cell}/pilot.json",
    log:
        sweep.cells / "{cell}/logs/pilot.log",
    # Ahead of every shard, as the cell's shards wait for it.
    priority: 1_000_000
    threads: 1
    resources:
        runtime=sweep.runtime,
        mem_mb=sweep.mem_mb,
    shell:
        "{sweep.command} --threads {threads} -- pilot {output:q} 2>&1 | tee -- {log:q}"


rule shard:
    """Run a range of one cell's replications."""
    input:
        sweep.missing_pilot,
    output:
        sweep.cells / "{cell}/{span}.parquet",
    log:
        sweep.cells / "{cell}/logs/{span}.log",
    priority: sweep.priority
    threads: 1
    resources:
        runtime=sweep.runtime,
        mem_mb=sweep.mem_mb,
    params:
        planned=sweep.planned,
    message:
        "Replications {wildcards.span} of {wildcards.cell}"
    shell:
        "{sweep.command} --threads {threads} --planned {params.planned} -- shard {output:q}"
        " 2>&1 | tee -- {log:q}"


localrules:
    replications,


rule replications:
    """Run the planned shards alone, as one round of a study with a target precision."""
    input:
        sweep.missing_shards,
