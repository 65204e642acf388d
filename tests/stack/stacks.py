"""Looks into a project's running stack."""

import json
from base64 import b64decode
from contextlib import contextmanager

import psycopg
from projects import Project, run


class Stack(Project):
    def values(self):
        lines = self.read(".env").splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line)

    def set(self, **changes):
        values = {**self.values(), **changes}
        self.write(".env", "".join(f"{k}={v}\n" for k, v in values.items() if v is not None))

    @property
    def name(self):
        return self.values()["COMPOSE_PROJECT_NAME"]

    def containers(self, service=None):
        filters = [f"--filter=label=elt.stack={self.name}"]
        filters += [f"--filter=label=elt.service={service}"] if service else []
        ids = run("docker", "ps", "--all", "--quiet", *filters).stdout.split()
        return json.loads(run("docker", "inspect", *ids).stdout) if ids else []

    def id_of(self, service):
        return self.containers(service)[0]["Id"]

    def metadata(self, query):
        psql = ["psql", "--username=postgres", "--dbname=airflow", "-Atc", query]
        return run("docker", "exec", self.id_of("postgres"), *psql).stdout.splitlines()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.values()['ELT_PORT']}"

    def as_admin(self, path):
        self.log_in(self.values()["ELT_ADMIN_PASSWORD"])
        return self.call(path)

    def warehouse(self, dbname="warehouse", user="warehouse"):
        values = self.values()
        return psycopg.connect(
            host="127.0.0.1",
            port=values["ELT_WAREHOUSE_PORT"],
            dbname=dbname,
            user=user,
            password=values[f"ELT_{user.upper()}_PASSWORD"],
        )

    @contextmanager
    def loads_held(self):
        """A load stops just before its commit, at the ledger. Gives a test for whether one has."""
        with self.warehouse() as db:
            db.execute("lock table raw._loaded_files in exclusive mode")
            waiting = "select 1 from pg_locks where relation = 'raw._loaded_files'::regclass and not granted"
            yield lambda: db.execute(waiting).fetchone()

    def shape(self):
        """All that Compose and Terraform must agree on."""
        described = []
        for container in self.containers():
            config, host = container["Config"], container["HostConfig"]
            variables = dict(entry.split("=", 1) for entry in config["Env"])
            variables.pop("AIRFLOW__CORE__EXECUTOR", None)  # Terraform's variable
            variables.pop("ELT_IMAGE", None)
            if copy := variables.get("ELT_DOTENV_SECRET"):
                variables["ELT_DOTENV_SECRET"] = b64decode(copy).decode() == self.read(".env")
            mounts = {
                (m.get("Name", m["Source"]), m["Destination"], m["RW"]) for m in container["Mounts"]
            }
            described.append(
                {
                    "service": config["Labels"]["elt.service"],
                    "command": config["Cmd"],
                    "user": config["User"],
                    "environment": variables,
                    "health": config.get("Healthcheck"),
                    "mounts": mounts,
                    "ports": host["PortBindings"] or {},
                    "restart": host["RestartPolicy"]["Name"],
                    "init": bool(host.get("Init")),
                    "hosts": host["ExtraHosts"] or [],
                    "shm": host["ShmSize"],
                    "networks": list(container["NetworkSettings"]["Networks"]),
                }
            )
        return sorted(described, key=lambda entry: entry["service"])
