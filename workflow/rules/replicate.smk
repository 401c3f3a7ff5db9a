wildcard_constraints:
    cell=r"[\w-]+",
    span=r"\d+-\d+",


rule pilot:
    """Choose the learners of one selected-dsl cell."""
    output:
        sweep.cells / "{cell}/pilot.json",
    log:
        sweep.cells / "{cell}/logs/pilot.log",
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
    """One round of a study with a target precision."""
    input:
        sweep.missing_shards,
