"""What a cluster holds, and what its controllers would do with it."""

import hashlib
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from datetime import UTC, datetime

from stand_ins.cluster.node import PROBER, Pod, docker

WORKLOADS = ("StatefulSet", "Deployment", "Job", "CronJob")


def matches(manifest, selector):
    labels = manifest["metadata"].get("labels", {})
    for term in filter(None, selector.split(",")):
        name, _, value = term.replace("!=", "=").partition("=")
        is_met = labels.get(name) == value if value else name in labels
        if is_met == ("!=" in term):
            return False
    return True


class Cluster:
    def __init__(self, folder):
        self.folder, self.network = folder, f"mock-cluster-{os.urandom(3).hex()}"
        self.certificate, self.port = folder / "ca.crt", None
        self.objects, self.pods, self.events, self.history, self.denied = {}, {}, [], [], []
        self.lock = threading.Lock()
        docker("network", "create", self.network)
        described = json.loads(docker("network", "inspect", self.network).stdout)
        self.gateway = described[0]["IPAM"]["Config"][0]["Gateway"]

    @property
    def namespace(self):
        (name,) = (name for kind, name in list(self.objects) if kind == "Namespace")
        return name

    def close(self):
        self.delete_pods(list(self.pods), seconds=0)
        for kind, name in list(self.objects):
            self.delete(kind, name)
        docker("network", "rm", self.network)

    def apply(self, wanted):
        """Returns what failed, if anything did."""
        new = {(each["kind"], each["metadata"]["name"]): each for each in wanted}
        kept = {
            key: each
            for key, each in self.objects.items()
            if key[0] in ("Namespace", "PersistentVolumeClaim")
        }
        changed = [
            key
            for key in {**self.objects, **new}
            if key[0] in WORKLOADS and self.objects.get(key) != new.get(key)
        ]
        self.delete_pods([f"{name}-0" for _, name in changed], seconds=10)
        self.objects = kept | new
        for kinds in (["StatefulSet"], ["Job"], ["Deployment"]):
            pods = [self.start(new[key]) for key in changed if key in new and key[0] in kinds]
            if failed := self.wait(pods, is_job=kinds == ["Job"]):
                return failed
        return ""

    def wait(self, pods, *, is_job):
        deadline = time.monotonic() + 400
        while pods := [pod for pod in pods if not (pod.ended if is_job else pod.is_ready)]:
            if time.monotonic() > deadline or "CrashLoop" in str(
                [p.manifest["status"] for p in pods]
            ):
                return f"Not ready: {[pod.pod_name for pod in pods]}"
            time.sleep(0.5)
        return ""

    def start(self, workload):
        name, spec = workload["metadata"]["name"], workload["spec"]
        pod = deepcopy(spec.get("jobTemplate", workload)["spec"]["template"])
        pod["metadata"]["name"] = f"{name}-0"
        for claim in spec.get("volumeClaimTemplates", ()):
            own = f"{claim['metadata']['name']}-{name}-0"
            self.objects["PersistentVolumeClaim", own] = {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                # As the controller does. Terraform's provider writes `default` into the template.
                "metadata": claim["metadata"] | {"name": own, "namespace": self.namespace},
            }
            volume = {
                "name": claim["metadata"]["name"],
                "persistentVolumeClaim": {"claimName": own},
            }
            pod["spec"].setdefault("volumes", []).append(volume)
        return self.create_pod({"apiVersion": "v1", "kind": "Pod", **pod})

    def create_pod(self, manifest):
        pod = Pod(self, manifest)
        pod.as_sent = {key: deepcopy(value) for key, value in manifest.items() if key != "status"}
        manifest["metadata"] |= {"namespace": self.namespace, "creationTimestamp": _now()}
        self.pods[pod.pod_name] = pod
        self.history.append(pod)
        self.changed("ADDED", manifest)
        pod.start()
        return pod

    def delete_pods(self, names, seconds):
        def delete(name):
            if pod := self.pods.get(name):
                pod.manifest["metadata"]["deletionTimestamp"] = _now()
                pod.stop(seconds)
                self.pods.pop(name, None)
                self.changed("DELETED", pod.manifest)

        with ThreadPoolExecutor(8) as side_by_side:
            list(side_by_side.map(delete, names))

    def delete(self, kind, name):
        if kind == "PersistentVolumeClaim":
            docker("volume", "rm", f"{self.network}-{name}", check=False)
        self.objects.pop((kind, name), None)

    def changed(self, how, manifest):
        with self.lock:
            manifest["metadata"]["resourceVersion"] = str(len(self.events) + 1)
            self.events.append({"type": how, "object": deepcopy(manifest)})

    def allows(self, account, verb, resource):
        """By the chart's own roles."""
        roles = [
            self.objects["Role", binding["roleRef"]["name"]]
            for (kind, _), binding in self.objects.items()
            if kind == "RoleBinding"
            and account in [each["name"] for each in binding["subjects"] or ()]
        ]
        rules = [rule for role in roles for rule in role["rules"]]
        return any(verb in rule["verbs"] and resource in rule["resources"] for rule in rules)

    def services_of(self, labels):
        services = [each for (kind, _), each in self.objects.items() if kind == "Service"]
        return [
            s["metadata"]["name"]
            for s in services
            if s["spec"]["selector"].items() <= labels.items()
        ]

    def file(self, text):
        path = self.folder / hashlib.sha256(text.encode()).hexdigest()
        if not path.exists():
            path.write_text(text)
        return path

    def volume(self, claim, group):
        """Empty and root's, as a new disk is, and open to the pod's group."""
        name = f"{self.network}-{claim}"
        script = f"chown 0:{group} /disk && chmod 2775 /disk"
        docker("run", "--rm", f"--volume={name}:/disk", PROBER, "sh", "-c", script)
        return name


def _now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
