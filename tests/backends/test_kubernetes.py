"""Most of these run on a real Kubernetes. Those with a real model are in e2e/test_clusters.py."""

import base64
import json
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import tunelock
from tests.backends.clusters import (
    check_sweep_night_and_reconcile,
    finished,
    retarget,
    seen_by,
    started,
)
from tests.backends.test_ssh import SECRET
from tests.support.direct import run_directly
from tests.support.kubernetes import NODE_ADDRESS, REPOSITORY, on_node
from tests.support.projects import chain, model_of
from tests.support.registry import running_registry
from tests.support.rigs import make_image, private_storage
from tests.support.waiting import until
from tunelock.backends import backend_at
from tunelock.cleanup.orphans import stray_jobs
from tunelock.errors import ElsewhereError, InputError, LoginError, TransientError
from tunelock.pipeline.loading import load_context
from tunelock.runs.catalog import find_run
from tunelock.runs.jobs import draft_job

PROGRAM = """
import json, os, pathlib, shutil, sys

seen = {name: os.environ.get(name, "")[::-1] for name in ("MY_TOKEN", "SITE")}
seen.update(python=sys.version_info[:2], shm=shutil.disk_usage("/dev/shm").total)
seen["can_call_the_api"] = os.path.exists("/var/run/secrets/kubernetes.io")
print("the token is", os.environ.get("MY_TOKEN"))
pathlib.Path(os.environ["TUNELOCK_OUTPUT_DIR"], "seen.json").write_text(json.dumps(seen))
"""


def log_of(report):
    return "\n".join(tunelock.Handle(report.run).logs())


def pod_patch(**fields):
    return {"spec": {"template": {"spec": fields}}}


def offline(project, **options):
    """Return a backend and a draft job, for what needs no cluster."""
    target = {"backend": "kubernetes", "store": "s3://runs/tunelock", **options}
    context = load_context(project.stepper().set({"target": "k8s", "targets.k8s": target}).spec)
    return context.backend, draft_job(context)


def await_deletion(cluster):
    """Let the minute pass for which finished Jobs stay, and wait until nothing is left of them."""
    for job in cluster.list("jobs"):
        assert job["spec"]["ttlSecondsAfterFinished"] == 61
        path = cluster.path(f"jobs/{job['metadata']['name']}")
        cluster.cluster.patch(path, {"spec": {"ttlSecondsAfterFinished": 0}})
    until(lambda: not any(map(cluster.list, ("jobs", "pods", "secrets", "services"))), "clean-up")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": 64}, "Write a number and a unit"),
        ({"shared_memory": "64m"}, "Write a number and a unit"),
        ({"namespace": "../ML"}, "is no name in Kubernetes"),
        ({"volume_claims": {"runs": "data"}}, "'/data: my-claim'"),
        ({"environment": {"HF_TOKEN": "x"}}, "looks secret"),
        ({"request": {"env": [{"name": "DB_PASSWORD", "value": "x"}]}}, "looks secret"),
        ({"store": None}, "has no default store"),
        ({"store": "/data2/runs", "volume_claims": {"/data": "runs"}}, "a pod cannot reach"),
        ({"request": {"spec": {"parallelism": 2}}}, "Use the target's 'nodes'"),
        ({"max_runtime": "1h", "request": pod_patch(activeDeadlineSeconds=None)}, "'max_runtime'"),
        ({"request": pod_patch(containers=[{"name": "main", "args": ["x"]}])}, "containers.0.args"),
        ({"request": {"spec": "none"}}, "tunelock depends on"),
    ],
)
def test_a_bad_option_is_refused(project, options, message):
    with pytest.raises(InputError, match=message):
        backend, job = offline(project, **options)
        backend.check(job)


def test_a_request_is_merged_by_key_and_by_name(project):
    main = {
        "name": "main",
        "env": [{"name": "A", "value": "b"}],
        "resources": {"limits": {"cpu": 8}},
    }
    home = {"name": "home", "emptyDir": None, "hostPath": {"path": "/nvme"}}
    request = pod_patch(
        containers=[{"name": "logger"}, main], volumes=[home], priorityClassName="x"
    )
    backend, job = offline(project, memory="2 GB", request=request)
    pod = backend.render(job)["spec"]["template"]["spec"]
    ours, added = pod["containers"]
    assert (ours["resources"]["limits"], added) == ({"memory": "2G", "cpu": 8}, {"name": "logger"})
    assert [variable["name"] for variable in ours["env"]] == [
        "TUNELOCK_HOSTS",
        "TUNELOCK_RANK",
        "A",
    ]
    assert pod["volumes"][1] == {"name": "home", "hostPath": {"path": "/nvme"}}
    assert (len(pod["volumes"]), pod["priorityClassName"]) == (3, "x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "has no current context"),
        ("", "cannot be used"),
        ("users: [{token: s3cret\n", "not valid YAML"),
        ("current-context: prod\ncontexts: [{name: prod1, context: {cluster: c}}]", "'prod1'\\?"),
    ],
)
def test_a_bad_kubeconfig_is_named_and_not_quoted(project, monkeypatch, text, message):
    monkeypatch.setenv("KUBECONFIG", str(project.root / "config"))
    if text is not None:
        (project.root / "config").write_text(text)
    with pytest.raises(LoginError, match=message) as raised:
        offline(project)[0].live_jobs()
    assert "s3cret" not in str(raised.value)


def test_without_the_client_the_extra_is_named(project, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(project.root / "config"))
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    with pytest.raises(InputError, match="'kubernetes' extra"):
        offline(project)[0].live_jobs()


@pytest.mark.chaos
def test_a_pod_gets_every_option_and_only_the_secret_has_the_secret(
    project, on_kubernetes, monkeypatch
):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    on_kubernetes.create("serviceaccounts", {"metadata": {"name": "trainer"}})
    toleration = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
    options = {"gpus": 2, "cpus": 0.5, "memory": "1Gi", "shared_memory": "256Mi"}
    options |= {"node_selector": {"kubernetes.io/hostname": "n1"}, "tolerations": [toleration]}
    options |= {"service_account": "trainer", "environment": {"SITE": "$(TUNELOCK_HOSTS) $$"}}
    options |= {"context": "rig", "namespace": on_kubernetes.name}
    changes = {**on_kubernetes.target(**options), "secrets": ["MY_TOKEN"], "name": f"7{'b' * 39}"}
    report = finished(project.script(PROGRAM).set(changes))
    seen = seen_by(report)
    assert (seen["MY_TOKEN"][::-1], seen["SITE"][::-1]) == (SECRET, "$(TUNELOCK_HOSTS) $$")
    assert (seen["shm"], seen["can_call_the_api"], report.warnings) == (256 << 20, False, [])

    (job,), (pod,), (secret,) = map(on_kubernetes.list, ("jobs", "pods", "secrets"))
    wanted = {"cpu": "500m", "memory": "1Gi", "nvidia.com/gpu": "2"}
    assert pod["spec"]["containers"][0]["resources"]["requests"] == wanted
    assert (pod["spec"]["serviceAccountName"], pod["spec"]["tolerations"][0]) == (
        "trainer",
        toleration,
    )
    assert secret["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]
    assert base64.b64decode(secret["data"]["MY_TOKEN"]).decode() == SECRET
    texts = [json.dumps([job, pod, on_kubernetes.list("events")])]
    texts += [f.read_text("latin-1") for f in project.store.rglob("*") if f.is_file()]
    assert not [text for text in texts if "s3cret" in text]

    await_deletion(on_kubernetes)
    assert "the token is" in log_of(report)
    attempt = find_run(report.run).training.latest()
    attempt.backend.submit(attempt.job, {})
    assert on_kubernetes.list("jobs") == []


@pytest.mark.chaos
def test_a_plan_asks_the_cluster_and_creates_nothing(project, on_kubernetes, monkeypatch):
    def findings(**options):
        plan = tunelock.plan(retarget(project.stepper(), on_kubernetes, **options).spec)
        return {finding.check: (finding.state, finding.message) for finding in plan.checks}

    good = findings(nodes=2)
    assert [good[name][0] for name in ("credentials", "role", "quota")] == ["ok"] * 3
    for options, check, said in (
        ({"request": pod_patch(nodeSelecter={})}, "quota", "unknown field"),
        ({"tolerations": [{"operator": "Maybe"}]}, "quota", "Unsupported value"),
        ({"queue": "absent"}, "quota", "no LocalQueue 'absent'"),
        ({"namespace": "default"}, "credentials", "is forbidden"),
    ):
        state, message = findings(**options)[check]
        assert (state, said in message) == ("failed", True), message
    assert findings(context="absent")["credentials"][0] == "could_not_check"

    rules = on_kubernetes.list("roles")[0]["rules"]
    rules = [rule for rule in rules if "secrets" not in rule["resources"]]
    on_kubernetes.cluster.patch(on_kubernetes.path("roles/tunelock"), {"rules": rules})
    assert findings()["role"] == ("failed", "You may not create secrets.")
    assert (on_kubernetes.list("jobs"), project.store.exists()) == ([], False)
    report = run_directly(project.spec)
    assert (report.status, "secrets is forbidden" in report.error) == ("invalid", True)
    assert on_kubernetes.list("jobs") == []


@pytest.mark.chaos
@pytest.mark.parametrize(
    ("changes", "said", "cause"),
    [
        ({"gpus": 3}, "Insufficient nvidia.com/gpu", "capacity"),
        ({"image": "127.0.0.1:9/team/absent:1"}, "127.0.0.1:9/team/absent:1", None),
        ({"service_account": "absent"}, 'serviceaccount "absent" not found', None),
    ],
    ids=["no node", "no image", "no pod"],
)
def test_a_pod_that_cannot_start_says_why_and_fails(project, on_kubernetes, changes, said, cause):
    attempts = started(project.stepper().set(on_kubernetes.target(scheduling_timeout=8, **changes)))
    until(lambda: said in attempts.latest().status.detail, "the reason")
    report = run_directly(project.spec)
    assert (report.status, report.attempts, project.starts()) == ("failed", 1, [])
    assert "did not start within the 'scheduling_timeout' of 8" in report.error
    assert said in report.error
    assert cause in (None, attempts.latest().result.cause)
    await_deletion(on_kubernetes)


@pytest.mark.chaos
def test_an_image_without_python_says_so_after_its_pod_has_gone(project, on_kubernetes):
    project.stepper().set(on_kubernetes.target(environment={"PATH": "/nowhere"}))
    report = run_directly(project.spec)
    assert (report.status, report.attempts) == ("failed", 1)
    assert "the runner could not start" in report.error
    await_deletion(on_kubernetes)
    assert '"python3": executable file not found' in log_of(report)


@pytest.mark.chaos
def test_an_evicted_pod_is_replaced_with_no_command_waiting(project, on_kubernetes):
    attempts = started(project.stepper("hold@3"))
    project.held()
    with ThreadPoolExecutor(1) as pool:
        followed = pool.submit(lambda: list(tunelock.Handle(project.name).logs(follow=True)))
        on_kubernetes.preempt()
        steps = [line.split()[1] for line in followed.result() if line.startswith("step")]
    assert steps == [f"{step}/6" for step in range(1, 7)]
    assert (attempts.count(), attempts.latest().state, project.starts()) == (1, "succeeded", [0, 3])


@pytest.mark.chaos
def test_a_deleted_job_is_replaced_once_it_has_saved(project, on_kubernetes):
    started(project.stepper("hold@3"))
    project.held()
    deletion = {"propagationPolicy": "Background"}
    on_kubernetes.cluster.call("DELETE", on_kubernetes.path("jobs"), deletion)
    report = finished(project)
    assert (report.attempts, project.starts(), model_of(report)) == (2, [0, 3], chain(6))


@pytest.mark.chaos
def test_a_price_makes_the_budget_the_pods_deadline(project, on_kubernetes):
    project.stepper("hold@3").set({**on_kubernetes.target(price=6), "budget": 6})
    attempts = started(project)
    project.held()
    assert on_kubernetes.list("pods")[0]["spec"]["activeDeadlineSeconds"] == 55 * 60
    on_kubernetes.preempt()
    until(lambda: attempts.latest().has_ended)
    evicted = attempts.latest()
    assert (evicted.state, evicted.result.cause) == ("lost", "preempted")
    report = finished(project)
    seconds = evicted.status.facts["billable_seconds"] + report.platform["billable_seconds"]
    assert (report.attempts, project.starts()) == (2, [0, 3])
    assert report.cost.spent == pytest.approx(seconds / 600, abs=1e-5)


@pytest.mark.chaos
def test_a_pod_that_the_kubelet_ends_at_its_deadline_is_continued(project, on_kubernetes):
    project.stepper("hold@3").set({**on_kubernetes.target(max_runtime="1h")})
    attempts = started(project.set({"recovery.max_attempts": 1}))
    project.held()
    # The runner has read the earlier limit, so it does not stop by itself.
    pod = on_kubernetes.path(f"pods/{on_kubernetes.list('pods')[0]['metadata']['name']}")
    on_kubernetes.cluster.patch(pod, {"spec": {"activeDeadlineSeconds": 1}})
    until(lambda: attempts.latest().has_ended)
    assert attempts.latest().result.timed_out
    report = finished(project, automatic=True)
    assert (report.attempts, project.starts()) == (2, [0, 3])


@pytest.mark.chaos
def test_a_queue_decides_when_a_job_runs_and_cannot_renew_its_paid_time(project, on_kubernetes):
    """The test does what Kueue would: it admits the Job, and suspends it for another one."""
    cluster, group = on_kubernetes.cluster, "kueue.x-k8s.io"
    schema = {"openAPIV3Schema": {"type": "object"}}
    kind = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": "localqueues", "kind": "LocalQueue"},
    }
    kind["versions"] = [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}]
    definition = {"metadata": {"name": f"localqueues.{group}"}, "spec": kind}
    cluster.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    queue = {"apiVersion": f"{group}/v1beta1", "kind": "LocalQueue", "metadata": {"name": "team"}}
    queues = f"/apis/{group}/v1beta1/namespaces/{on_kubernetes.name}/localqueues"
    until(lambda: cluster.http.post(queues, json=queue).is_success, "the queue")

    def suspend(value):
        (job,) = on_kubernetes.list("jobs")
        assert job["metadata"]["labels"][f"{group}/queue-name"] == "team"
        path = on_kubernetes.path(f"jobs/{job['metadata']['name']}")
        cluster.patch(path, {"spec": {"suspend": value}})

    options = {"queue": "team", "price": 1, "max_runtime": "1h"}
    attempts = started(project.stepper("hold@3").set(on_kubernetes.target(**options)))
    assert attempts.latest().status.detail == "waits in the Kueue queue 'team'"
    tunelock.Handle(project.name).cancel()
    assert (attempts.latest().state, on_kubernetes.list("jobs")) == ("cancelled", [])

    started(project)
    suspend(False)
    project.held()
    suspend(True)
    until(lambda: attempts.latest().state == "queued", "the pod to stop")
    # As if it had first started two hours ago.
    file = project.store / attempts.paths(2).result
    result = json.loads(file.read_text())
    result["timeline"][0]["at"] = time.time() - 7200
    file.write_text(json.dumps(result))
    suspend(False)
    until(lambda: attempts.latest().has_ended)
    assert (attempts.latest().result.timed_out, project.starts()) == (True, [0])


@pytest.mark.chaos
def test_racing_and_interrupted_submits_start_one_job(project, on_kubernetes):
    cluster = on_kubernetes.cluster
    # With no room for its Secret, a submit stops after it has created the Job.
    full = {"hard": {"count/secrets": "0"}, "used": {"count/secrets": "0"}}
    on_kubernetes.create(
        "resourcequotas", {"metadata": {"name": "q"}, "spec": {"hard": full["hard"]}}
    )
    cluster.patch(on_kubernetes.path("resourcequotas/q/status"), {"status": full})
    run_directly(project.stepper("hold@3").spec, wait=False)
    attempt = find_run(project.name).training.latest()
    assert (attempt.state, len(on_kubernetes.list("jobs"))) == ("claimed", 1)
    cluster.call("DELETE", on_kubernetes.path("resourcequotas/q"))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: attempt.backend.submit(attempt.job, {}), range(8)))
    project.held()

    stray = replace(attempt.job, name="gone-0123456789ab-1-01234567", attempt=9)
    place = attempt.claim.place
    unschedulable = backend_at({**place, "options": {**place["options"], "gpus": 9}})
    unschedulable.submit(stray, {})
    assert list(stray_jobs([])) == [{"job": stray.name, "backend": "kubernetes"}]
    project.release()
    assert (finished(project).attempts, project.starts()) == (1, [0])


@pytest.mark.chaos
def test_only_the_jobs_own_cluster_is_asked_about_it(project, on_kubernetes, monkeypatch):
    attempt = started(project.stepper("hold@1")).latest()
    name, place, token = attempt.job.name, attempt.claim.place, on_kubernetes.token_of("tunelock")

    def sign_in(file, token, context="rig"):
        on_kubernetes.kubeconfig = project.root / file
        on_kubernetes.write_kubeconfig(token, context)
        monkeypatch.setenv("KUBECONFIG", str(on_kubernetes.kubeconfig))

    with pytest.raises(ElsewhereError, match="leads to another"):
        backend_at({**place, "cluster": {**place["cluster"], "uid": "other"}}).find(name)
    sign_in("a colleague's", token, context="work")
    assert backend_at(place).find(name)
    sign_in("expired", "no-longer-valid")
    with pytest.raises(LoginError):
        backend_at(place).find(name)
    sign_in("expired", token)
    assert backend_at(place).find(name)
    monkeypatch.setattr(on_kubernetes.cluster, "url", "https://127.0.0.1:9")
    sign_in("down", token)
    with pytest.raises(TransientError, match="cannot be reached"):
        backend_at(place).find(name)
    monkeypatch.setenv("KUBECONFIG", str(project.root / "absent"))
    with pytest.raises(ElsewhereError, match="no current context"):
        backend_at(place).find(name)


@pytest.mark.chaos
def test_the_store_may_be_a_bucket(project, on_kubernetes, monkeypatch):
    import boto3

    port = on_kubernetes.cluster.namespace.start_s3()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    boto3.client("s3").create_bucket(Bucket="runs")
    environment = {"AWS_ENDPOINT_URL": f"http://{NODE_ADDRESS}:{port}"}
    options = {"store": "s3://runs/tunelock", "volume_claims": {}, "environment": environment}
    retarget(project.stepper(), on_kubernetes, **options)
    report = finished(project.set({"secrets": ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]}))
    assert (model_of(report), project.store.exists()) == (chain(6), False)
    assert "step 6/6" in log_of(report)


@pytest.mark.chaos
def test_a_built_image_is_pulled_from_the_users_registry(project, on_kubernetes, monkeypatch):
    storage = private_storage(project.root)
    with running_registry(project.root, namespace=on_kubernetes.cluster.namespace) as registry:
        login = registry.write_login(project.root / "auth.json")
        for name, value in {**storage, "REGISTRY_AUTH_FILE": str(login)}.items():
            monkeypatch.setenv(name, value)
        base = make_image("localhost/python:3.8", project.root, python=True, **storage)
        secret = {"metadata": {"name": "login"}, "type": "kubernetes.io/dockerconfigjson"}
        on_kubernetes.create(
            "secrets", {**secret, "stringData": {".dockerconfigjson": login.read_text()}}
        )
        project.write("image/Dockerfile", f"FROM {base}\nENV SITE=built\n")
        image = {"dockerfile": "image/Dockerfile", "repository": registry.repository()}
        retarget(project.script(PROGRAM), on_kubernetes, pull_secrets="login", request={})
        seen = seen_by(finished(project.set({"image": image})))
    assert (seen["python"], seen["SITE"][::-1]) == ([3, 8], "built")


@pytest.mark.chaos
def test_tunelock_in_a_pod_uses_that_pods_credentials(project, on_kubernetes):
    project.stepper()
    on_kubernetes.shared += [project.folder, REPOSITORY]
    pod = on_kubernetes.target()["targets.k8s"]["request"]["spec"]["template"]["spec"]
    pod["volumes"].append({"name": "runs", "hostPath": {"path": on_node(on_kubernetes.volume)}})
    (container,) = pod["containers"]
    container["volumeMounts"].append({"name": "runs", "mountPath": str(on_kubernetes.volume)})
    code = (
        "from tests.support.direct import *; print(r := run_directly('spec.yaml')); exit(r.error)"
    )
    # There is no proxy behind the address of the Service `kubernetes`.
    variables = {"KUBERNETES_SERVICE_HOST": NODE_ADDRESS, "KUBERNETES_SERVICE_PORT": "6443"}
    variables |= {"PYTHONPATH": str(REPOSITORY), "TUNELOCK_HOME": "/tmp/home"}
    container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
    container |= {"image": "localhost/pause:1", "command": ["python3", "-c", code]}
    container |= {
        "workingDir": str(project.folder),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod |= {"serviceAccountName": "tunelock", "restartPolicy": "Never"}
    on_kubernetes.create("pods", {"metadata": {"name": "driver"}, "spec": pod})

    def end():
        status = on_kubernetes.cluster.call("GET", on_kubernetes.path("pods/driver"))["status"]
        return status["phase"] in ("Succeeded", "Failed") and status

    status = until(end, "the pod")
    assert status["phase"] == "Succeeded", status["containerStatuses"][0]["state"]
    assert (finished(project).steps["submit"], project.starts()) == ("cached", [0])
    assert "step 6/6" in "\n".join(tunelock.Handle(project.name).logs())


@pytest.mark.chaos
def test_a_sweep_a_night_and_reconcile(project, on_kubernetes):
    check_sweep_night_and_reconcile(project, signal.SIGKILL)
