# `elt up` applies this folder. Settings belong in config/airflow.cfg, and secrets in .env.

locals {
  project = abspath("${path.module}/../..")
  config  = file("${local.project}/config/airflow.cfg")

  # NAME=value, NAME='value' or NAME="value". Of two lines for one name, the last counts.
  env = merge([
    for line in regexall(
      "(?m)^(?:export )?(\\w+)=(?:'([^'\\n]*)'|\"([^\"\\n]*)\"|(\\S*))",
      try(file("${local.project}/.env"), ""),
    ) : { (line[0]) = join("", compact(slice(line, 1, 4))) }
  ]...)

  warehouse = regex("(?m)^warehouse *= *(\\w+)", local.config)[0]

  # `elt up` makes the namespace. It is no resource, because destroying it would delete the volumes.
  namespace = lookup(local.env, "ELT_KUBE_NAMESPACE", "")
  context   = lookup(local.env, "ELT_KUBE_CONTEXT", "")

  own_database = try(coalesce(var.metadata_database, lookup(local.env, "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", "")), "")
  own_lake     = try(coalesce(var.lake_connection, lookup(local.env, "AIRFLOW_CONN_LAKE", "")), "")

  # Whether a secret is given is no secret.
  needs_bundled_lake = nonsensitive(sensitive(local.own_lake == "" || strcontains(local.own_lake, "lake:8333")))
  needs_postgres = nonsensitive(sensitive(
    local.own_database == "" || (local.warehouse == "postgres" && lookup(local.env, "AIRFLOW_CONN_WAREHOUSE", "") == "")
  ))
}
