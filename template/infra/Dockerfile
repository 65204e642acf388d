# One image for every Airflow service: the project's environment. On Docker, the code is mounted
# at /project. For Kubernetes, further steps copy it there.
FROM python:3.12-slim

ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    ELT_SETUP=stack \
    ELT_PROJECT=/project \
    ELT_HOME=/data \
    AIRFLOW_HOME=/home/airflow \
    AIRFLOW_CONFIG=/project/config/airflow.cfg \
    AIRFLOW__CORE__DAGS_FOLDER=/project/dags \
    AIRFLOW__CORE__PLUGINS_FOLDER=/project/plugins \
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL=http://api-server:8080/execution/ \
    AIRFLOW__LOGGING__BASE_LOG_FOLDER=/data/logs

RUN useradd --uid 50000 --create-home airflow \
    && install -d -o airflow -g airflow /opt/venv /project /project/elt /data \
    && pip install --no-cache-dir uv==0.13.15 dumb-init==1.2.5.post1

USER airflow
WORKDIR /project
COPY --chown=airflow pyproject.toml uv.loc[k] ./
COPY --chown=airflow elt/pyproject.toml elt/
# The install only points to /project, where the package is mounted later.
RUN UV_PROJECT_ENVIRONMENT=/opt/venv UV_SYSTEM_CERTS=1 \
    uv sync --compile-bytecode --no-group checks --extra stack --no-cache $(test -f uv.lock && echo --frozen)
