from snakemake.utils import min_version

from dmlsweep.pipeline.session import Session

min_version("9.27")

sweep = Session(workflow)


# A profile's limit on runtime holds for each job, not for their sum.
resource_scopes:
    runtime="local",


include: "replicate.smk"
include: "reduce.smk"
