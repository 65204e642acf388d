locals {
  environment = merge(local.env, { AIRFLOW__CORE__EXECUTOR = "${title(local.executor)}Executor" })

  mounts = [
    { host = local.project, volume = null, path = "/project" },
    { host = null, volume = "${local.stack}_airflow", path = "/data" },
  ]

  services = merge(
    {
      for name in ["api-server", "scheduler", "dag-processor", "triggerer"] :
      name => { kind = name, command = ["airflow", name] }
    },
    {
      # /dev/shm is emptied at each start, so a killed worker's pid file cannot stop the next.
      for number in range(1, local.workers + 1, 1) :
      "worker-${number}" => { kind = "worker", command = ["airflow", "celery", "worker", "--pid", "/dev/shm/worker.pid"] }
    },
    { cleaner = { kind = "cleaner", command = ["python", "-m", "elt.deploy.services.cleaner"] } },
  )
}

resource "docker_image" "airflow" {
  name         = lookup(local.env, "ELT_IMAGE", local.stack)
  keep_locally = true

  triggers = {
    for name in setunion(["pyproject.toml", "uv.lock", "elt/pyproject.toml", "infra/Dockerfile"], fileset(local.project, "config/tap_*.txt")) :
    name => filesha256("${local.project}/${name}") if fileexists("${local.project}/${name}")
  }

  dynamic "build" {
    for_each = contains(keys(local.env), "ELT_IMAGE") ? [] : [local.project]
    content {
      context        = build.value
      dockerfile     = "infra/Dockerfile"
      build_log_file = abspath("${path.module}/build.log")
    }
  }
}

resource "docker_container" "init" {
  name          = "${local.stack}-init"
  image         = docker_image.airflow.image_id
  command       = ["python", "-m", "elt.deploy.services.init"]
  env           = sensitive([for name, value in local.environment : "${name}=${value}"])
  init          = true
  attach        = true
  must_run      = false
  security_opts = ["label=disable"] # or SELinux would hide the project's folder

  host {
    host = "host.docker.internal"
    ip   = "host-gateway"
  }

  networks_advanced {
    name = docker_network.stack.name
  }

  dynamic "volumes" {
    for_each = local.mounts
    content {
      host_path      = volumes.value.host
      volume_name    = volumes.value.volume
      container_path = volumes.value.path
      read_only      = volumes.value.host != null
    }
  }

  dynamic "labels" {
    for_each = merge(local.labels, { "elt.service" = "init", "elt.revision" = local.revision })
    content {
      label = labels.key
      value = labels.value
    }
  }

  depends_on = [docker_container.server]

  lifecycle {
    # `attach` waits for the container, but lets the apply go on whatever its exit status.
    postcondition {
      condition     = self.exit_code == 0
      error_message = "The init failed. See `docker logs ${local.stack}-init`, mend the cause, and run `elt up`."
    }
  }
}

resource "docker_container" "airflow" {
  for_each = local.services

  name     = "${local.stack}-${each.key}"
  hostname = each.key
  image    = docker_image.airflow.image_id
  command  = each.value.command
  # Only the init is the database's administrator. The cleaner backs up .env, which it may not read.
  env = sensitive([
    for name, value in merge(
      local.environment,
      { ELT_POSTGRES_PASSWORD = "" },
      each.key == "cleaner" ? { ELT_DOTENV_SECRET = try(filebase64("${local.project}/.env"), "") } : {},
    ) : "${name}=${value}"
  ])
  init                  = true
  restart               = "unless-stopped"
  destroy_grace_seconds = 10
  wait                  = each.key != "cleaner"
  wait_timeout          = 300
  security_opts         = ["label=disable"] # or SELinux would hide the project's folder

  host {
    host = "host.docker.internal"
    ip   = "host-gateway"
  }

  networks_advanced {
    name    = docker_network.stack.name
    aliases = [each.key]
  }

  dynamic "volumes" {
    for_each = local.mounts
    content {
      host_path      = volumes.value.host
      volume_name    = volumes.value.volume
      container_path = volumes.value.path
      read_only      = volumes.value.host != null
    }
  }

  dynamic "ports" {
    for_each = each.key == "api-server" ? [8080] : []
    content {
      ip       = "127.0.0.1"
      external = lookup(local.env, "ELT_PORT", null)
      internal = ports.value
    }
  }

  dynamic "labels" {
    for_each = merge(local.labels, { "elt.service" = each.value.kind, "elt.revision" = local.revision })
    content {
      label = labels.key
      value = labels.value
    }
  }

  dynamic "healthcheck" {
    for_each = each.key == "cleaner" ? [] : [each.value.kind]
    content {
      test         = ["CMD", "python", "-m", "elt.deploy.services.health", healthcheck.value]
      interval     = healthcheck.value == "worker" ? "15s" : "5s"
      timeout      = "20s"
      retries      = 6
      start_period = "5m0s"
    }
  }

  depends_on = [docker_container.init]
}
