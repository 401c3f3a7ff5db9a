# Runs config.yaml, or the study given with --configfile. See docs/study-file.md.

from snakemake.utils import min_version

from dmlsweep.sweep.session import Session

min_version("9.27")

sweep = Session(workflow)


# A profile's limit on runtime holds for each job, not for their sum.
resource_scopes:
    runtime="local",


include: "workflow/rules/replicate.smk"
include: "workflow/rules/reduce.smk"


rule all:
    default_target: True
    input:
        rules.tables.output,
        rules.report.output,


onerror:
    logger.error(
        "Finished work is kept, and the same command resumes. `dmlsweep status` lists"
        " the errors, and `dmlsweep report` draws what there is."
    )
