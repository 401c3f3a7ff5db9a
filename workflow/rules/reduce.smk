# The jobs that turn a study's shards into its tables and its report.


rule tables:
    """Collect the shards, trim and summarise."""
    input:
        sweep.missing_shards,
    output:
        replications=sweep.folder / "replications.parquet",
        weights=sweep.folder / "weights.parquet",
        study=sweep.folder / "study.json",
        summary=sweep.folder / "summary.parquet",
        csv=report(sweep.folder / "summary.csv", category="Tables"),
    log:
        sweep.folder / "logs/tables.log",
    resources:
        runtime=sweep.runtime,
        mem_mb=sweep.mem_mb,
    message:
        "Collecting the tables"
    shell:
        "{sweep.command} tables {sweep.run_file} 2>&1 | tee -- {log:q}"


rule report:
    """Draw the figures and write the page."""
    input:
        rules.tables.output,
        lambda _: [report(path, category="Figures") for path in sweep.figures()],
    output:
        page=report(sweep.folder / "report.html", category="Report"),
    log:
        sweep.folder / "logs/report.log",
    resources:
        runtime=sweep.runtime,
        mem_mb=sweep.mem_mb,
    message:
        "Drawing the figures and {output.page}"
    shell:
        "{sweep.command} -- report {output.page:q} 2>&1 | tee -- {log:q}"
