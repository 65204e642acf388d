variable "executor" {
  description = "local or celery. By default, the one that config/airflow.cfg names."
  type        = string
  default     = null

  validation {
    condition     = contains(["local", "celery"], coalesce(var.executor, "local"))
    error_message = "The executor is local or celery."
  }
}

variable "workers" {
  description = "How many Celery workers run. By default ELT_WORKERS in .env, or else 2."
  type        = number
  default     = null

  validation {
    condition     = can(regex("^[1-9][0-9]*$", coalesce(var.workers, 1)))
    error_message = "The number of workers is a whole number, at least 1."
  }
}
