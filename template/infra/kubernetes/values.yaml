# Values for Apache Airflow's Helm chart. Put your own in config/values.yaml, which is laid over these.
#
# Airflow's settings come from config/airflow.cfg, which is in the image. The chart's `config` is not read.
# Terraform adds `images.airflow` and makes the secrets. With Helm or Argo CD, the manual says how.

airflowVersion: 3.3.2
executor: KubernetesExecutor
airflowHome: /home/airflow
airflowLocalSettings: ""
enableServiceLinks: false
images:
  migrationsWaitTimeout: 600

# Secrets that the chart made itself could change at an upgrade.
fernetKeySecretName: elt-airflow
apiSecretKeySecretName: elt-airflow
jwtSecretName: elt-airflow
data:
  metadataSecretName: elt-airflow
  brokerUrlSecretName: unused
enableBuiltInSecretEnvVars:
  AIRFLOW_CONN_AIRFLOW_DB: false
extraEnvFrom: |
  - secretRef:
      name: elt-env

extraEnv: |
  - name: AIRFLOW__CORE__EXECUTION_API_SERVER_URL
    value: http://{{ include "airflow.fullname" . }}-api-server:{{ .Values.ports.apiServer }}/execution/
  - name: AIRFLOW__KUBERNETES_EXECUTOR__NAMESPACE
    value: {{ .Release.Namespace | quote }}
  - name: AIRFLOW__KUBERNETES_EXECUTOR__POD_TEMPLATE_FILE
    value: {{ include "airflow_pod_template_file" . }}/pod_template_file.yaml
  # Without these, tasks would run Apache's own image.
  - name: AIRFLOW__KUBERNETES_EXECUTOR__WORKER_CONTAINER_REPOSITORY
    value: {{ .Values.images.airflow.repository | quote }}
  - name: AIRFLOW__KUBERNETES_EXECUTOR__WORKER_CONTAINER_TAG
    value: {{ .Values.images.airflow.tag | quote }}
  - name: AIRFLOW__LOGGING__BASE_LOG_FOLDER
    value: {{ include "airflow_logs" . }}
  - name: AIRFLOW__LOGGING__LOGGING_CONFIG_CLASS
    value: elt.airflow.task_logs.LOGGING_CONFIG

# The `restricted` Pod Security Standard. The chart's default for containers adds the rest of it.
securityContexts:
  pod:
    runAsNonRoot: true
    runAsUser: 50000
    fsGroup: 50000
    seccompProfile:
      type: RuntimeDefault

# The chart's Postgres is an image that no longer gets fixes.
postgresql:
  enabled: false
redis:
  enabled: false
statsd:
  enabled: false
createUserJob:
  enabled: false

migrateDatabaseJob:
  args: [python, -m, elt.deploy.services.init]
  # As a hook it would start only after the pods that wait for it.
  useHelmHooks: false
  jobAnnotations:
    argocd.argoproj.io/hook: Sync
  ttlSecondsAfterFinished: null
  restartPolicy: Never # so that a failed pod stays, with its log
  env:
    - name: ELT_POSTGRES_PASSWORD
      valueFrom:
        secretKeyRef: { name: elt-postgres, key: password, optional: true }
  serviceAccount: &no-token
    automountServiceAccountToken: false
  resources: &small
    requests: { cpu: 100m, memory: 384Mi }
    limits: { cpu: "1", memory: 1Gi }

databaseCleanup:
  enabled: true
  schedule: 17 3 * * *
  args: [bash, -c, elt status --alert; elt clean]
  serviceAccount: *no-token
  resources: *small

apiServer:
  startupProbe:
    failureThreshold: 30
  resources: &medium
    requests: { cpu: 250m, memory: 768Mi }
    limits: { cpu: "2", memory: 2Gi }

scheduler:
  livenessProbe:
    command: &scheduler-is-alive [airflow, jobs, check, --local, --job-type, SchedulerJob]
  startupProbe:
    command: *scheduler-is-alive
    failureThreshold: 30
  logGroomerSidecar: &off
    enabled: false
  resources: *medium

# Commands with --stack run in this pod, so it has room for a load. Keep it at one replica.
dagProcessor:
  livenessProbe:
    command: [airflow, jobs, check, --local, --job-type, DagProcessorJob]
  serviceAccount: *no-token
  logGroomerSidecar: *off
  resources:
    requests: { cpu: 250m, memory: 512Mi }
    limits: { cpu: "2", memory: 3Gi }

triggerer:
  livenessProbe:
    command: [airflow, jobs, check, --local, --job-type, TriggererJob]
  env:
    # The UI asks it for a deferred task's log, and a pod's name does not resolve.
    - name: AIRFLOW__CORE__HOSTNAME_CALLABLE
      value: airflow.utils.net.get_host_ip_address
  persistence: *off
  serviceAccount: *no-token
  logGroomerSidecar: *off
  resources: *small

# Each task's pod. `heavy_pod_cpu` and `heavy_pod_memory` in config/airflow.cfg size the heavy ones.
workers:
  serviceAccount:
    create: false
  kubernetes:
    # The chart lets any account that it knows start pods, so tasks use the namespace's default one.
    serviceAccount:
      create: false
    resources:
      requests: { cpu: 250m, memory: 768Mi }
      limits: { cpu: "2", memory: 2Gi }
