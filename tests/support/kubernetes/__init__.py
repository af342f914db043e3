"""A real Kubernetes with one node, its kubelet and DNS, and no network beyond itself.

Each test gets a namespace, and a kubeconfig that has only the Role of infra/kubernetes.yaml.
"""

import hashlib
import io
import json
import os
import ssl
import sys
import tarfile
import uuid
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from ruamel.yaml import YAML

from tests.support.namespaces import Namespace
from tests.support.rigs import RIGS, rig
from tests.support.waiting import until
from tunelock.backends.kubernetes.manifests import STOCK_IMAGE

HERE = Path(__file__).resolve().parent
REPOSITORY = RIGS.parent
NODE_ADDRESS = "10.88.0.1"
PYTHON = sorted({sys.prefix, sys.base_prefix})
"""The folders of this Python. Pods mount them, since no image with torch can be pulled."""


def on_node(path):
    """Return where the node has one of the folders that are shared with it."""
    return f"/run/host{path}"


def write_image(file):
    """Write an image that is busybox and links into a mounted /usr. It stands for the stock one."""

    def add(archive, name, data=b"", **fields):
        entry = tarfile.TarInfo(name)
        for field, value in {"size": len(data), "mode": 0o755, **fields}.items():
            setattr(entry, field, value)
        archive.addfile(entry, io.BytesIO(data))

    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as root:
        add(root, "busybox", rig("bin/busybox").read_bytes())
        add(root, "etc/passwd", b"root:x:0:0::/root:/bin/sh\n")
        add(root, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
        for name in ("bin", "lib", "lib64"):
            add(root, name, type=tarfile.SYMTYPE, linkname=f"usr/{name}")
    variables = [f"PATH={sys.prefix}/bin:/usr/bin", "PIP_NO_INDEX=1", "OMP_NUM_THREADS=1"]
    variables += ["AWS_EC2_METADATA_DISABLED=true", "HF_HUB_DISABLE_TELEMETRY=1", "DO_NOT_TRACK=1"]
    digest = f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"
    config = {
        "os": "linux",
        "architecture": {"aarch64": "arm64"}.get(os.uname().machine, "amd64"),
        "config": {"Env": variables, "Cmd": ["/busybox", "sleep", "86400"]},
        "rootfs": {"type": "layers", "diff_ids": [digest]},
    }
    names = ["localhost/pause:1", f"docker.io/{STOCK_IMAGE}"]
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": names}]
    with tarfile.open(file, "w") as archive:
        add(archive, "layer.tar", layer.getvalue())
        add(archive, "config.json", json.dumps(config).encode())
        add(archive, "manifest.json", json.dumps(manifest).encode())


class Cluster:
    """The daemons, and their API as the administrator sees it."""

    def __init__(self, root, writable):
        self.root, files, token = root, rig("kubernetes/ready").parent.resolve(), uuid.uuid4().hex
        write_image(root / "image.tar")
        (root / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        self.namespace = Namespace(
            on_node(HERE / "start.sh"),
            root / "log",
            launcher=[sys.executable, "-I", HERE / "unprivileged.py"],
            READABLE=os.pathsep.join(map(str, [REPOSITORY, files, *PYTHON])),
            WRITABLE=writable,
            FILES=on_node(files),
            STATE=on_node(root),
        )
        self.url = f"https://127.0.0.1:{self.namespace.expose(6443)}"
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=root / "tls.crt"),
            trust_env=False,
            timeout=120,
        )

    def await_node(self):
        def is_ready():
            with suppress(httpx.HTTPError):
                conditions = self.http.get("/api/v1/nodes/n1").json()["status"]
                return '"KubeletReady"' in json.dumps(conditions)

        until(is_ready, f"the node, whose logs are in {self.root}")
        self.patch("/api/v1/nodes/n1/status", {"status": {"capacity": {"nvidia.com/gpu": "2"}}})

    def call(self, method, path, body=None, **options):
        reply = self.http.request(method, path, json=body, **options)
        assert reply.is_success, reply.text
        return reply.json()

    def patch(self, path, change):
        self.call("PATCH", path, change, headers={"Content-Type": "application/merge-patch+json"})


class Kubernetes:
    """One namespace, with a volume claim for the store."""

    def __init__(self, cluster, folder):
        self.cluster, self.name = cluster, f"n{uuid.uuid4().hex[:8]}"
        self.volume, self.kubeconfig = folder / "volume", folder / "kubeconfig"
        self.shared = [*PYTHON]
        """The folders that pods see, at the same paths."""
        cluster.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        for item in YAML(typ="safe").load_all(REPOSITORY / "infra" / "kubernetes.yaml"):
            self.create(f"{item['kind'].lower()}s", item)
        self._make_claim()
        self.write_kubeconfig(self.token_of("tunelock"))
        until(lambda: len(self.list("serviceaccounts")) == 2, "the default service account")

    def target(self, **options):
        """Return the keys of a spec that runs here."""
        places = {"/usr": "/usr"} | {str(folder): on_node(folder) for folder in self.shared}
        volumes, mounts = [], []
        for number, (inside, outside) in enumerate(places.items()):
            volumes.append({"name": f"host-{number}", "hostPath": {"path": outside}})
            mounts.append({"name": f"host-{number}", "mountPath": inside})
        pod = {"volumes": volumes, "containers": [{"name": "main", "volumeMounts": mounts}]}
        own = {
            "backend": "kubernetes",
            "store": str(self.volume / "store"),
            "volume_claims": {str(self.volume): "runs"},
            "request": {"spec": {"template": {"spec": pod}}},
            "poll_seconds": 0.5,
        }
        return {"target": "k8s", "targets.k8s": own | options}

    def path(self, resource):
        group = {"jobs": "batch", "roles": "rbac.authorization.k8s.io"}
        group["rolebindings"] = group["roles"]
        kind = resource.partition("/")[0]
        prefix = f"/apis/{group[kind]}/v1" if kind in group else "/api/v1"
        return f"{prefix}/namespaces/{self.name}/{resource}"

    def create(self, resource, body):
        return self.cluster.call("POST", self.path(resource), body)

    def list(self, resource):
        return self.cluster.call("GET", self.path(resource))["items"]

    def token_of(self, account):
        return self.create(f"serviceaccounts/{account}/token", {"spec": {}})["status"]["token"]

    def write_kubeconfig(self, token, context="rig"):
        trust = {"certificate-authority": str(self.cluster.root / "tls.crt")}
        chosen = {"cluster": "rig", "user": "me", "namespace": self.name}
        config = {
            "current-context": context,
            "clusters": [{"name": "rig", "cluster": {"server": self.cluster.url, **trust}}],
            "users": [{"name": "me", "user": {"token": token}}],
            "contexts": [{"name": context, "context": chosen}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    def preempt(self):
        """Evict a running pod, as draining its node would."""
        pods = (pod for pod in self.list("pods") if pod["status"]["phase"] == "Running")
        name = next(pods)["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        self.create(f"pods/{name}/eviction", eviction)

    def jobs(self):
        """The names of the Jobs that have ever had a pod."""
        events = (event for event in self.list("events") if event["reason"] == "SuccessfulCreate")
        return sorted({event["involvedObject"]["name"] for event in events})

    def empty(self):
        self.cluster.call("DELETE", self.path("jobs"), {"propagationPolicy": "Background"})

        def has_no_pod():
            self.cluster.call("DELETE", self.path("pods"), {"gracePeriodSeconds": 1})
            return all(
                pod["status"]["phase"] in ("Succeeded", "Failed") for pod in self.list("pods")
            )

        until(has_no_pod, "the pods to end")

    def _make_claim(self):
        self.volume.mkdir()
        size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"]}
        volume = {"capacity": size, "hostPath": {"path": on_node(self.volume)}, **modes}
        body = {"metadata": {"name": self.name}, "spec": volume}
        self.cluster.call("POST", "/api/v1/persistentvolumes", body)
        claim = {"resources": {"requests": size}, "volumeName": self.name, **modes}
        self.create("persistentvolumeclaims", {"metadata": {"name": "runs"}, "spec": claim})
        until(
            lambda: self.list("persistentvolumeclaims")[0]["status"]["phase"] == "Bound", "a claim"
        )


@pytest.fixture(scope="module")
def kubernetes_daemons(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("kubernetes"), tmp_path_factory.getbasetemp())
    try:
        cluster.await_node()
        yield cluster
    finally:
        cluster.http.close()
        cluster.namespace.close()


@pytest.fixture
def kubernetes(kubernetes_daemons, tmp_path, monkeypatch):
    """A new namespace, to which this process and its children are signed in."""
    namespace = Kubernetes(kubernetes_daemons, tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig))
    yield namespace
    namespace.empty()


@pytest.fixture
def on_kubernetes(kubernetes, project):
    """The namespace, with `project` pointed at it and at its store."""
    kubernetes.shared.append(project.control)
    project.set(kubernetes.target())
    project.store = kubernetes.volume / "store"
    return kubernetes
