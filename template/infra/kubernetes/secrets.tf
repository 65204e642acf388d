# All come from .env, so they stay the same from one apply to the next.

locals {
  # The chart gives each of these to the services that need it, under its own names.
  airflow_secrets = {
    "fernet-key"     = lookup(local.env, "AIRFLOW__CORE__FERNET_KEY", "")
    "api-secret-key" = lookup(local.env, "AIRFLOW__API__SECRET_KEY", "")
    "jwt-secret"     = lookup(local.env, "AIRFLOW__API_AUTH__JWT_SECRET", "")
    "connection"     = coalesce(local.own_database, "postgresql+psycopg://airflow:${urlencode(lookup(local.env, "ELT_METADATA_PASSWORD", ""))}@postgres/airflow")
  }

  not_for_pods = join("|", [
    "AIRFLOW__(CORE__FERNET_KEY|API__SECRET_KEY|API_AUTH__JWT_SECRET|DATABASE__SQL_ALCHEMY_CONN)",
    "ELT_(POSTGRES_PASSWORD|BROKER_PASSWORD|KUBE_.*|REGISTRY|IMAGE|TERRAFORM)",
    "(COMPOSE|DOCKER|TF)_.*",
  ])
  environment = merge(
    { for name, value in local.env : name => value if !can(regex("^(${local.not_for_pods})$", name)) },
    local.own_lake == "" ? {} : { AIRFLOW_CONN_LAKE = local.own_lake },
  )

  secrets = merge(
    { "elt-airflow" = local.airflow_secrets, "elt-env" = local.environment },
    # Only the server and the init get this one.
    local.needs_postgres ? { "elt-postgres" = { password = lookup(local.env, "ELT_POSTGRES_PASSWORD", "") } } : {},
  )
}

resource "kubernetes_secret_v1" "secret" {
  for_each = toset(concat(["elt-airflow", "elt-env"], local.needs_postgres ? ["elt-postgres"] : []))

  metadata {
    name      = each.key
    namespace = local.namespace
  }

  data = local.secrets[each.key]
}
