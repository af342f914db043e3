"""Calls a cluster's API with plain JSON, and turns its refusals into tunelock's errors."""

import json
import os
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

from tunelock.errors import (
    AccessDeniedError,
    BusyError,
    ElsewhereError,
    InputError,
    LoginError,
    MissingExtraError,
    NotFoundError,
    TransientError,
    suggest,
)

Object = dict[str, Any]

USE_THE_ROLE = "Check the namespace, and have the Role of infra/kubernetes.yaml bound to you there."
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TIMEOUT_SECONDS = (15, 60)


@dataclass(frozen=True)
class Login:
    client: Any
    context: str | None
    """None for a pod's own credentials."""
    namespace: str
    uids: dict[str, str] = field(default_factory=dict)
    """A cache of the namespaces' ids."""


class Api:
    """One namespace of one cluster. Nothing is loaded before the first call."""

    def __init__(self, context: str | None, namespace: str | None) -> None:
        self._context, self._namespace = context, namespace

    @classmethod
    def at(cls, identity: Object) -> Self:
        """Return the namespace that `identify` described, and refuse any other cluster.

        There a job would seem to have vanished, and would be replaced while it still runs.
        """
        namespace, context = identity["namespace"], identity["context"]
        api, why = cls(context, namespace), "This kubeconfig leads to another one."
        is_renamed = False
        try:
            try:
                _ = api.login
            except LoginError:
                # A colleague may have another name for the context, and a pod has none.
                api, is_renamed = cls(None, namespace), True
            if api.identify()["uid"] == identity["uid"]:
                return api
        except InputError as error:
            if isinstance(error, AccessDeniedError) and not is_renamed:
                raise
            why = str(error)
        cluster = f"the context '{context}'" if context else "the cluster that it was started in"
        raise ElsewhereError(
            f"The job is in the namespace '{namespace}' of {cluster}. {why}",
            "If that namespace is gone, use `tunelock cancel --force`.",
        )

    def identify(self) -> Object:
        """Return the context, the namespace and its id, which no other cluster's has."""
        login, namespace = self.login, self.namespace
        if namespace not in login.uids:
            found = self.call("GET", f"/api/v1/namespaces/{namespace}") or {}
            login.uids[namespace] = found["metadata"]["uid"]
        return {"context": login.context, "namespace": namespace, "uid": login.uids[namespace]}

    @property
    def login(self) -> Login:
        return _log_in(os.environ.get("KUBECONFIG") or "~/.kube/config", self._context)

    @property
    def namespace(self) -> str:
        return self._namespace or self.login.namespace

    def path(self, resource: str, name: str = "") -> str:
        """Return the path of one of the namespace's objects, or of all of its kind."""
        group = "/apis/batch/v1" if resource == "jobs" else "/api/v1"
        return f"{group}/namespaces/{self.namespace}/{resource}/{name}".rstrip("/")

    def get(self, path: str) -> Object | None:
        return self.call("GET", path, passing=(404,))

    def list_of(self, resource: str, **selectors: str) -> list[Object]:
        return list((self.call("GET", self.path(resource), None, (), **selectors) or {})["items"])

    def create(self, resource: str, body: Object, **query: str) -> Object | None:
        """Create an object. Return None if one of its name exists."""
        path = self.path(resource)
        return self.call("POST", path, body, passing=(409,), fieldValidation="Strict", **query)

    def call(
        self, method: str, path: str, body: Any = None, passing: tuple[int, ...] = (), **query: str
    ) -> Object | None:
        """Return the reply, or None if its status is one of `passing`.

        A patch is a JSON Patch if it is a list, and a merge patch otherwise.
        """
        client = self.login.client
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        patch = "json-patch+" if isinstance(body, list) else "merge-patch+"
        headers = {"Content-Type": f"application/{patch if method == 'PATCH' else ''}json"}
        request = client.param_serialize(
            method, path, None, list(query.items()), headers, body, auth_settings=["BearerToken"]
        )
        try:
            reply = client.call_api(*request, _request_timeout=_TIMEOUT_SECONDS)
            content = reply.read()
        except (HTTPError, ApiException) as error:
            problem = f"Kubernetes at {client.configuration.host} cannot be reached: {error}"
            raise TransientError(problem) from error
        if reply.status in passing:
            return None
        try:
            answer: Object = json.loads(content)
        except ValueError:
            # A proxy has answered in the cluster's place.
            raise _error(max(reply.status, 300), f"HTTP {reply.status}, with no JSON") from None
        if reply.status >= 300:
            raise _error(reply.status, answer.get("message") or f"HTTP {reply.status}")
        return answer


def _error(status: int, message: str) -> Exception:
    said = f"Kubernetes says: {message.rstrip('.')}."
    if status == 401:
        # The next call reads the kubeconfig again.
        _log_in.cache_clear()
        return LoginError(said, "Sign in to the cluster again, so that `kubectl get jobs` works.")
    if status == 403 and "exceeded quota" in message:
        return BusyError(said)
    if status == 403:
        return AccessDeniedError(said, USE_THE_ROLE)
    if status == 404:
        return NotFoundError(said, "Check the target's 'context' and 'namespace'.")
    if status in (400, 413, 422):
        return InputError(said, "Correct the target. `tunelock plan --request` shows the Job.")
    return TransientError(said)


@cache
def _log_in(kubeconfig: str, context: str | None) -> Login:
    """Load the kubeconfig or, where there is none, the credentials of the pod that this runs in."""
    try:
        from kubernetes import client, config
        from yaml import YAMLError
    except ImportError:
        raise MissingExtraError(
            "A 'kubernetes' target needs the Kubernetes client.",
            "Install tunelock with its 'kubernetes' extra (in a clone, `pip install "
            "'.[kubernetes]'`).",
        ) from None
    settings = client.Configuration()
    # Callers retry, and say that they do.
    settings.retries = False
    files = (Path(file).expanduser() for file in kubeconfig.split(os.pathsep))
    try:
        if not (context or any(map(Path.is_file, files))) and _POD_NAMESPACE.exists():
            config.load_incluster_config(settings)
            return Login(client.ApiClient(settings), None, _POD_NAMESPACE.read_text().strip())
        merged = config.kube_config.KubeConfigMerger(kubeconfig).config
        known = {each["name"]: each["context"] for each in merged["contexts"]} if merged else {}
        context = context or (merged and merged.safe_get("current-context"))
        if context not in known:
            problem = f"no context '{context}'" if context else "no current context"
            remedy = suggest(context or "", known) or "Sign in, so that `kubectl get jobs` works."
            raise LoginError(f"The kubeconfig {kubeconfig} has {problem}.", remedy)
        config.load_kube_config(kubeconfig, context, settings)
    except (config.ConfigException, YAMLError, OSError) as error:
        # A YAML error quotes its line, which may hold a token.
        why = "It is not valid YAML" if isinstance(error, YAMLError) else str(error).rstrip(".")
        raise LoginError(f"The kubeconfig {kubeconfig} cannot be used. {why}.") from None
    namespace = known[context].safe_get("namespace") or "default"
    return Login(client.ApiClient(settings), context, namespace)
