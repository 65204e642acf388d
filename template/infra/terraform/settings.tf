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

  stack     = lookup(local.env, "COMPOSE_PROJECT_NAME", "unnamed")
  warehouse = regex("(?m)^warehouse *= *(\\w+)", local.config)[0]
  executor  = coalesce(var.executor, lower(regex("(?m)^executor *= *(\\w+)Executor", local.config)[0]))
  workers   = local.executor == "celery" ? coalesce(var.workers, tonumber(lookup(local.env, "ELT_WORKERS", 2))) : 0

  # Changes with config/, plugins/ and elt/, so that an apply restarts what has read them.
  revision = sha256(join("", [
    for name in setunion([for pattern in ["config/*.*", "plugins/**/*.py", "elt/**/*.py"] : fileset(local.project, pattern)]...) :
    filesha256("${local.project}/${name}")
  ]))

  labels = { "elt.stack" = local.stack, "elt.infra" = "terraform" }
}

resource "docker_network" "stack" {
  name = "${local.stack}_default"

  lifecycle {
    precondition {
      condition     = contains(keys(local.env), "COMPOSE_PROJECT_NAME")
      error_message = "Run `elt up` once, to make the secrets in .env."
    }
  }
}

output "url" {
  description = "Airflow's UI. Log in as admin, with ELT_ADMIN_PASSWORD from .env."
  value       = "http://127.0.0.1:${lookup(local.env, "ELT_PORT", "")}"
}
