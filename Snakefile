# Runs config.yaml, or the study given with --configfile.

import dmlsweep


# The rules come with the package, so an upgrade brings its own. Add yours below.
include: dmlsweep.RULES


rule all:
    default_target: True
    input:
        rules.tables.output,
        rules.report.output,
