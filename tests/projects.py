"""Makes projects from the template, and runs commands in them."""

import itertools
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
import tomllib
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import copier
import yaml
from copier._main import Worker
from jinja2 import Environment
from jinja2.sandbox import SandboxedEnvironment

from elt.project.connection_formats import as_json

REPOSITORY = Path(__file__).resolve().parent.parent
QUESTIONS = yaml.safe_load((REPOSITORY / "copier.yml").read_text())
CHOICES = {
    name: list(question["choices"].values()) if "choices" in question else [True, False]
    for name, question in QUESTIONS.items()
    if not name.startswith("_")
    and question.get("when", True)
    and ("choices" in question or question["type"] == "bool")
}
DEFAULTS = {name: QUESTIONS[name]["default"] for name in CHOICES} | {"package": "vendored"}
_PRODUCT = [dict(zip(CHOICES, v, strict=True)) for v in itertools.product(*CHOICES.values())]
COMBINATIONS = [
    answers
    for answers in _PRODUCT
    if answers["executor"] != "kubernetes"
    or (answers["infra"] == "terraform" and answers["warehouse"] != "duckdb")
]
GIT_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "tests"), ("EMAIL", "tests@example.invalid"))
}


def _speed_up_copier():
    """Copier renders each part of each path, also a plain one, compiles each template anew, and asks
    git about each file's executable bit, which no file here has. That is most of a render. Tests of
    its command run it as it is."""
    compile_source, compiled, render_path = Environment.compile, {}, Worker._render_path

    def render_only_templates(worker, path):
        is_plain = "{" not in str(path) and path.suffix != ".jinja"
        return [(path, None)] if is_plain else render_path(worker, path)

    def compile_once(environment, source, *details, **options):
        key = (source, *details, *options.items(), environment.trim_blocks)
        if key not in compiled:
            compiled[key] = compile_source(environment, source, *details, **options)
        return compiled[key]

    SandboxedEnvironment.compile = compile_once
    Worker._render_path = render_only_templates
    Worker._sync_git_index_executable_bit = lambda *_: None


_speed_up_copier()


def clean_environment():
    ours = ("AIRFLOW", "_AIRFLOW", "ELT_", "DBT_", "VIRTUAL_ENV", "PYTHONPATH", "PYTEST", "MAKE")
    ours += ("PYTHONDONTWRITEBYTECODE",)  # or each command compiles the package anew
    return {k: v for k, v in os.environ.items() if not k.startswith(ours)} | GIT_IDENTITY


def run(*command, cwd=None, env=None, check=True, timeout=900):
    done = subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env=env or clean_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not (check and done.returncode), f"{command}\n{done.stdout[-6000:]}{done.stderr[-4000:]}"
    return done


def commit(folder, message="Work"):
    if not (folder / ".git").exists():
        run("git", "init", "--quiet", cwd=folder)
    run("git", "add", "--all", cwd=folder)
    run("git", "commit", "--quiet", "--allow-empty", "--message", message, cwd=folder)


def copy_template(folder):
    """The working tree's template, uncommitted changes included."""
    junk = shutil.ignore_patterns("__pycache__", ".*_cache", ".elt", ".env")
    shutil.copytree(REPOSITORY / "template", folder / "template", ignore=junk)
    shutil.copy(REPOSITORY / "copier.yml", folder)
    return folder


def files_of(folder):
    hidden = {".git", ".elt", "__pycache__", ".env"}
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(set(folders) - hidden)
        place = os.path.relpath(parent, folder)
        for name in sorted(set(files) - hidden):
            found[os.path.normpath(f"{place}/{name}")] = Path(parent, name).read_bytes()
    return found


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.3)
    return result


def code_blocks(page, language):
    text = (REPOSITORY / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


class Project:
    """A generated project. It runs on this environment's packages, to spare an install."""

    def __init__(self, template, path, vcs_ref=None, **answers):
        self.path, self.token, self.in_its_words = path, "", str
        data = {"project_name": "Test Project", **answers}
        copier.run_copy(str(template), path, data, vcs_ref=vcs_ref, defaults=True, quiet=True)
        self.env = clean_environment() | {"PYTHONPATH": str(path)}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{self.env['PATH']}"
        self._use_entry_points()

    def _use_entry_points(self):
        """An earlier release has its own, which must outrank those of this environment."""
        declared = tomllib.loads(self.read("pyproject.toml"))["project"].get("entry-points", {})
        self.env["PYTHONPATH"] = self.env["PYTHONPATH"].replace(
            f"{self.path}.release{os.pathsep}", ""
        )
        if declared:
            (folder := Path(f"{self.path}.release/copier_elt-0.dist-info")).mkdir(parents=True)
            (folder / "METADATA").write_text("Name: copier-elt\nVersion: 0\n")
            lines = [f"[{group}]\nelt = {names['elt']}\n" for group, names in declared.items()]
            (folder / "entry_points.txt").write_text("".join(lines))
            self.env["PYTHONPATH"] = f"{folder.parent}{os.pathsep}{self.env['PYTHONPATH']}"

    def run(self, *command, check=True, **variables):
        return run(*command, cwd=self.path, env=self.env | variables, check=check)

    def elt(self, *arguments, **options):
        return self.run("elt", *arguments, **options)

    def start(self, *arguments):
        return subprocess.Popen(
            ["elt", *map(str, arguments)],
            cwd=self.path,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def sql(self, query, *flags, **options):
        query = self.in_its_words(query)
        return self.elt("sql", "--csv", *flags, query, **options).stdout.splitlines()[1:]

    def doctor(self, *flags, **variables):
        done = self.elt("doctor", "--json", *flags, check=False, **variables)
        report = json.loads(done.stdout or "null")
        assert report and done.returncode == bool(report["faults"]), done.stderr
        return report

    def metadata(self, query, *values):
        path = self.path / ".elt/airflow/airflow.db"
        with closing(sqlite3.connect(path, timeout=60)) as db, db:
            return db.execute(query, values).fetchall()

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def read(self, name):
        return (self.path / name).read_text()

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.write(name, self.read(name).replace(old, new))

    def use_postgres(self, postgres):
        self.env["AIRFLOW_CONN_WAREHOUSE"] = as_json(postgres.new_database())

    def add_dag(self, name):
        shutil.copy(REPOSITORY / "tests" / "dags" / f"{name}.py", self.path / "dags")

    def update(self, vcs_ref=None, **answers):
        commit(self.path)
        copier.run_update(
            self.path, answers, vcs_ref=vcs_ref, defaults=True, overwrite=True, quiet=True
        )
        self._use_entry_points()

    def call(self, path, body=None, method=None):
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        request = Request(
            self.url + path, body and json.dumps(body).encode(), headers, method=method
        )
        with urlopen(request) as response:
            return json.load(response)

    def log_in(self, password):
        self.token = ""
        self.token = self.call("/auth/token", {"username": "admin", "password": password})[
            "access_token"
        ]

    @contextmanager
    def dev(self):
        """`elt dev`, once it is ready. `call` then reaches its API."""
        with self.start("dev") as process:
            try:
                said = ""
                while "Log in as" not in said:
                    line = process.stdout.readline()
                    assert line, said
                    said += line
                self.url, password = re.search(r"at (http\S+)\n.* (\S+)\n", said).groups()
                self.log_in(password)
                yield process
            finally:
                process.send_signal(signal.SIGINT)
                process.wait(60)
