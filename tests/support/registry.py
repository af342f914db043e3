"""A real OCI registry on loopback, which wants a password."""

import base64
import json
import subprocess
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.rigs import buildah, program, rig
from tests.support.s3 import free_port, wait_for_port

_TYPES = (
    "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.oci.image.manifest.v1+json"
)


@dataclass(frozen=True)
class RealRegistry:
    host: str
    user: str
    password: str
    folder: Path

    def repository(self):
        return f"{self.host}/team/r{uuid.uuid4().hex[:8]}"

    def write_login(self, file, password=None):
        """Write what `docker login` would."""
        pair = base64.b64encode(f"{self.user}:{password or self.password}".encode()).decode()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"auths": {self.host: {"auth": pair}}}))
        return file

    def push(self, image, name, manifest="v2s2", **variables):
        """Return the pushed image by digest."""
        login = self.write_login(self.folder / "auth.json")
        options = [f"--authfile={login}", "--tls-verify=false", f"--format={manifest}"]
        buildah("push", *options, image, f"docker://{name}", **variables)
        digest = self.ask("GET", name).headers["Docker-Content-Digest"]
        return f"{name.rpartition(':')[0]}@{digest}"

    def ask(self, method, image):
        """Send a request for the manifest of `repository:tag` or `repository@digest`."""
        path, _, version = image.partition("/")[2].rpartition("@" if "@" in image else ":")
        return httpx.request(
            method,
            f"http://{self.host}/v2/{path}/manifests/{version}",
            headers={"Accept": _TYPES},
            auth=(self.user, self.password),
            trust_env=False,
            timeout=120,
        )


@contextmanager
def running_registry(folder, user="builder", namespace=None):
    """With a scheduler's `namespace` it runs in there, and has the same address on both sides."""
    port, password = free_port(), f"pw-{uuid.uuid4().hex}"
    hashing = [program("htpasswd"), "-Bci", "-C", "4", folder / "users", user]
    subprocess.run(hashing, input=password.encode(), capture_output=True, check=True)
    config = {
        "version": "0.1",
        "storage": {
            "filesystem": {"rootdirectory": str(folder / "blobs")},
            "delete": {"enabled": True},
        },
        "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "users")}},
        "http": {"addr": f"127.0.0.1:{port}"},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    with (folder / "log").open("w") as log:
        command = [rig("bin/docker-registry"), "serve", folder / "config.yml"]
        if namespace:
            command = [program("nsenter"), f"--target={namespace.pid}", "--net", *command]
        # It would take any REGISTRY_* variable, such as buildah's, for a setting of its own.
        server = subprocess.Popen(command, stdout=log, stderr=log, env={})
    try:
        (namespace.publish if namespace else wait_for_port)(port)
        yield RealRegistry(f"127.0.0.1:{port}", user, password, folder)
    finally:
        server.kill()
        server.wait()
