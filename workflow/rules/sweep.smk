# The rules that a study's Snakefile includes. `sweep` gives them their paths and resources, and
# lists only the work that the store lacks.

from dmlsweep.pipeline.rule_context import RuleContext

sweep = RuleContext(workflow)


# A profile's limit on runtime holds for each job, not for their sum.
resource_scopes:
    runtime="local",


include: "replicate.smk"
include: "reduce.smk"
