locals {
  image      = regex("^(?P<repository>.+):(?P<tag>[^:]+)$", var.image)
  own_values = "${local.project}/config/values.yaml"

  values = concat(
    [
      file("${path.module}/values.yaml"),
      yamlencode({
        images = { airflow = local.image }
        # Pods read secrets only at their start, so a change here restarts them.
        airflowPodAnnotations = { "elt/secrets" = nonsensitive(sensitive(sha256(jsonencode(local.secrets)))) }
      }),
    ],
    fileexists(local.own_values) ? [file(local.own_values)] : [],
    # These two are text, so Helm would let yours replace ours.
    [for key in ["extraEnv", "extraEnvFrom"] : yamlencode({
      (key) = "${yamldecode(file("${path.module}/values.yaml"))[key]}${yamldecode(file(local.own_values))[key]}"
    }) if can("${yamldecode(file(local.own_values))[key]}\n")],
  )
}

resource "terraform_data" "namespace" {
  input = local.namespace

  lifecycle {
    ignore_changes = [input]
    precondition {
      condition     = local.namespace != "" && local.airflow_secrets["fernet-key"] != ""
      error_message = "Run `elt up` once, to make the secrets in .env."
    }

    postcondition {
      condition     = self.input == local.namespace
      error_message = "The stack and its data are in the namespace ${self.input}. Put that back in ELT_KUBE_NAMESPACE. To move, run `elt down` first."
    }
  }
}

# A job cannot be changed or run again, so the last one is removed before each upgrade.
resource "terraform_data" "init" {
  triggers_replace = sha256(jsonencode(local.values))

  provisioner "local-exec" {
    interpreter = ["kubectl", "--context=${local.context}", "--namespace=${local.namespace}", "delete", "--ignore-not-found"]
    command     = "job/airflow-run-airflow-migrations"
    environment = { KUBECONFIG = join(":", [for path in var.kubeconfig : pathexpand(path)]) }
  }
}

resource "helm_release" "airflow" {
  name       = "airflow"
  namespace  = local.namespace
  repository = var.chart == null ? "https://airflow.apache.org" : null
  chart      = coalesce(var.chart, "airflow")
  version    = "1.22.0"

  values = local.values
  # So that a new init means an upgrade, which makes the job again.
  set = [{ name = "migrateDatabaseJob.annotations.elt/init", value = terraform_data.init.id, type = "string" }]

  wait          = true
  wait_for_jobs = true
  timeout       = 900
  max_history   = 10

  depends_on = [kubernetes_secret_v1.secret, kubernetes_service_v1.server, kubernetes_stateful_set_v1.server]
}
