"""Python runs this first in each process of a project that works on a stand-in."""

import os
import sys

import loopback_only

loopback_only.install()

is_dbt = any("dbt" in word for word in sys.orig_argv[1:4])
if is_dbt and os.environ.get("DBT_TARGET", "").startswith("bigquery"):
    from google.cloud.bigquery import QueryJob

    # After CREATE TABLE AS, dbt asks for the job's destination, which local-bigquery leaves out.
    destination = QueryJob.destination
    QueryJob.destination = property(
        lambda job: destination.fget(job) or job.ddl_target_table, destination.fset
    )
