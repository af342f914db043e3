"""A training job's life: it waits, downloads, really runs, is interrupted, and uploads."""

import json
import os
import signal
import sys
import threading
import time
import traceback
from functools import partial
from pathlib import Path

from tests.support.aws import transfers
from tests.support.aws.calls import JOB_KEY
from tests.support.aws.limits import ECR_IMAGE
from tests.support.aws.logs import GROUP
from tests.support.aws.nodes import HOME, Container, Node

STOCK_ACCOUNT = "763104351884"
CAPACITY_ERROR = (
    "CapacityError: Unable to provision requested ML compute capacity. Please retry using a "
    "different ML instance type."
)

# What keeps a test off the network, and its arithmetic repeatable, holds inside a job too.
_INHERITED = ("HF_ENDPOINT", "HF_HUB_DISABLE_", "DO_NOT_TRACK", "OMP_", "PYTHONDONTWRITEBYTECODE")
_PULL = ("BatchCheckLayerAvailability", "GetDownloadUrlForLayer", "BatchGetImage")
_TICK_SECONDS = 0.02
_GRACE_AND_UPLOAD_SECONDS = 240


class TrainingJob:
    def __init__(self, aws, region, request):
        self.request, self.region, self.account = request, region, aws.account
        self.name = request["TrainingJobName"]
        self.arn = f"arn:{aws.partition}:sagemaker:{region}:{aws.account}:training-job/{self.name}"
        self.image = request["AlgorithmSpecification"]["TrainingImage"]
        resources = request["ResourceConfig"]
        self.is_spot = request.get("EnableManagedSpotTraining", False)
        self.machine = (resources["InstanceType"], "spot" if self.is_spot else "on demand")
        self.quota = f"{self.machine[0]} for {'spot ' * self.is_spot}training job usage"
        self.hosts = sorted(f"algo-{n + 1}" for n in range(resources["InstanceCount"]))
        self.max_runtime = request["StoppingCondition"].get("MaxRuntimeInSeconds", 86_400)
        self.status = "InProgress"
        self.launches = []
        """The nodes of each start. A restart gets new disks."""
        self._aws = aws
        self._inherited = {k: v for k, v in os.environ.items() if k.startswith(_INHERITED)}
        # Whatever the instance type, this machine has no GPU for a recipe to insist on.
        self._inherited["TUNELOCK_GPUS"] = "0"
        self._transitions = []
        self._known = {"CreationTime": time.time()}
        self._verdict = None
        self._interruption = None
        self._interrupted_at = None
        self._waited = 0
        """The seconds between its interruptions and restarts, which are no run time."""
        self._is_destroyed = False
        self._lock = threading.RLock()
        self._thread = threading.Thread(target=self._live, daemon=True)

    @property
    def has_ended(self):
        return self.status not in ("InProgress", "Stopping")

    @property
    def history(self):
        return [transition["Status"] for transition in self._transitions]

    def start(self):
        self._enter("Starting", "Preparing the instances for training")
        self._thread.start()

    def stop(self, why="Stopped"):
        """SIGTERM, then SIGKILL. `why` may also be `MaxRuntimeExceeded` or the like."""
        with self._lock:
            if self.status == "InProgress" and not self._verdict:
                self.status, self._verdict = "Stopping", ("Stopped", why, None)
                self._enter("Stopping", "Stopping the training job")

    def fail(self, reason):
        """Lose the machines at once, as with an `InternalServerError`."""
        self._verdict = ("Failed", "Failed", reason)

    def interrupt(self, *, warning=False):
        """Reclaim the spot machines, with or without a SIGTERM first. The job starts again."""
        assert self.is_spot
        self._interruption = self._aws.sagemaker.grace_seconds if warning else 0

    def pass_time(self, seconds):
        """Have it run so much longer, at once. Its limit holds, but for the grace and an upload."""
        with self._lock:
            self._known.setdefault("TrainingStartTime", time.time())
            if seconds > (left := self.max_runtime - self._run_seconds()):
                seconds = left + _GRACE_AND_UPLOAD_SECONDS
            self._known["TrainingStartTime"] -= seconds
            self._watch_the_clock()

    def keep_waiting(self, seconds):
        """Have it wait so much longer for machines, at once."""
        with self._lock:
            for transition in self._transitions:
                transition["StartTime"] -= seconds
            for name in self._known.keys() & {"CreationTime", "TrainingStartTime"}:
                self._known[name] -= seconds
            if self._interrupted_at:
                self._interrupted_at -= seconds

    def reach_limit(self):
        self.pass_time(self.max_runtime + 1)

    def destroy(self):
        self._is_destroyed = True
        self.fail("InternalServerError: the test is over")
        self._thread.join()

    def describe(self):
        with self._lock:
            return {
                **{key: value for key, value in self.request.items() if key != "Tags"},
                **self._known,
                "TrainingJobArn": self.arn,
                "TrainingJobStatus": self.status,
                "SecondaryStatus": self.history[-1],
                "SecondaryStatusTransitions": list(self._transitions),
            }

    @property
    def _s3(self):
        return self._aws.client("s3", self.region, as_job=True)

    def _enter(self, status, message):
        with self._lock:
            entry = {"Status": status, "StatusMessage": message, "StartTime": time.time()}
            self._transitions.append(entry)

    def _live(self):
        try:
            while self._get_machines() and self._run_once():
                self._interrupted_at = time.time()
                self._enter("Interrupted", "The spot instances were reclaimed")
                self._enter("Starting", "Preparing the instances for training")
            if self.launches and not self._is_destroyed:
                self._upload()
        except Exception:
            self.fail(f"ClientError: the stand-in broke: {traceback.format_exc()}")
        finally:
            for node in self.launches[-1] if self.launches else []:
                node.end()
        self._finish(*(self._verdict or ("Completed", "Completed", None)))

    def _get_machines(self):
        sagemaker = self._aws.sagemaker
        if not sagemaker.admitting.is_set():
            self._enter("Pending", "Training job waiting for capacity")
        while not self._verdict and not sagemaker.admitting.wait(_TICK_SECONDS):
            self._watch_the_clock()
        if self.machine in sagemaker.sold_out and not self.is_spot:
            self.fail(CAPACITY_ERROR)
        while not self._verdict and self.machine in sagemaker.sold_out:
            self._watch_the_clock()
            time.sleep(_TICK_SECONDS)
        with self._lock:
            if self._interrupted_at:
                self._waited += time.time() - self._interrupted_at
                self._interrupted_at = None
        return not self._verdict

    def _run_once(self):
        """Run every node to its end. Return whether the job must start again."""
        self._known.setdefault("TrainingStartTime", time.time())
        self._enter("Downloading", "Downloading input data")
        hook = self._pull()
        if hook is None:
            self.fail(f"ClientError: Cannot pull the image {self.image}: manifest not found")
            return False
        containers = [self._container(host) for host in self.hosts]
        if self._verdict:
            return False
        self._enter("Training", "Training image download completed. Training in progress.")
        nodes = []
        self.launches.append(nodes)
        for container in containers:
            stream, command = self._open_stream(container.host), hook(container)
            write = partial(self._aws.logs.put, self.region, stream)
            nodes.append(Node(container, command, self.hosts, self._aws.shared, write))
        self._supervise(nodes)
        if (checkpoints := self.request.get("CheckpointConfig")) and not self._is_destroyed:
            folders = [_checkpoint_folder(c.disk, checkpoints) for c in containers]
            transfers.upload_loose(self._s3, folders, checkpoints["S3Uri"])
        interrupted, self._interruption = self._interruption is not None, None
        return interrupted and not self._verdict

    def _supervise(self, nodes):
        while not self._verdict and self._interruption is None:
            codes = [node.exit_code for node in nodes]
            if any(codes):
                self.fail(_algorithm_error(next(node for node in nodes if node.exit_code)))
            elif None not in codes:
                break
            self._watch_the_clock()
            time.sleep(_TICK_SECONDS)
        is_sudden = self._verdict and (self._verdict[2] or "").startswith("InternalServerError")
        grace = self._aws.sagemaker.grace_seconds if self._verdict else self._interruption
        if grace and not is_sudden:
            deadline = time.monotonic() + grace
            for node in nodes:
                node.send(signal.SIGTERM)
            while time.monotonic() < deadline and not self._is_destroyed:
                if all(node.exit_code is not None for node in nodes):
                    break
                time.sleep(_TICK_SECONDS)
        for node in nodes:
            node.end()

    def _watch_the_clock(self):
        now, wait = time.time(), self.request["StoppingCondition"].get("MaxWaitTimeInSeconds")
        with self._lock:
            if self._run_seconds() > self.max_runtime:
                self.stop("MaxRuntimeExceeded")
            elif wait and now - self._known["CreationTime"] > wait:
                self.stop("MaxWaitTimeExceeded")

    def _run_seconds(self):
        until = self._interrupted_at or time.time()
        return until - self._known.get("TrainingStartTime", until) - self._waited

    def _pull(self):
        """Return what starts the image, or None if there is no such image."""
        aws, found = self._aws, ECR_IMAGE.match(self.image)
        if found:
            aws.note("ecr:GetAuthorizationToken", "*")
            arn = f"arn:{aws.partition}:ecr:{self.region}:{found['account']}:repository/{found[3]}"
            for action in _PULL:
                aws.note(f"ecr:{action}", arn)
        hook = next((hook for at, hook in aws.images.items() if self.image.startswith(at)), None)
        return hook or (_stock if self.image.startswith(f"{STOCK_ACCOUNT}.") else None)

    def _open_stream(self, host):
        # A restart within the same second must still get a stream of its own.
        stream = f"{self.name}/{host}-{int(time.time()) + len(self.launches)}"
        group = f"arn:{self._aws.partition}:logs:{self.region}:{self.account}:log-group:{GROUP}"
        for action in ("CreateLogGroup", "DescribeLogStreams"):
            self._aws.note(f"logs:{action}", f"{group}:log-stream:")
        for action in ("CreateLogStream", "PutLogEvents"):
            self._aws.note(f"logs:{action}", f"{group}:log-stream:{stream}")
        self._aws.note("cloudwatch:PutMetricData", "*")
        return stream

    def _container(self, host):
        disk = self._aws.folder / self.name / f"{len(self.launches) + 1}-{host}"
        self._fill(disk, host)
        environment = {
            **self._inherited,
            "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": HOME,
            "PIP_NO_INDEX": "1",
            "AWS_ACCESS_KEY_ID": JOB_KEY,
            "AWS_SECRET_ACCESS_KEY": "testing-secret-key",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self._aws.url,
            # Without AWS_DEFAULT_REGION, which is the one that older boto3 reads.
            "AWS_REGION": self.region,
            "TRAINING_JOB_NAME": self.name,
            "TRAINING_JOB_ARN": self.arn,
            **self.request.get("Environment", {}),
        }
        algorithm = self.request["AlgorithmSpecification"]
        entrypoint = algorithm.get("ContainerEntrypoint")
        arguments = algorithm.get("ContainerArguments", [] if entrypoint else ["train"])
        return Container(self.image, entrypoint, arguments, environment, host, disk)

    def _fill(self, disk, host):
        ml = disk / "opt/ml"
        for folder in (ml / "input/config", ml / "model", ml / "output/data"):
            folder.mkdir(parents=True)
        for name in ("tmp", "root"):
            (disk / name).mkdir()
        mode = self.request["AlgorithmSpecification"]["TrainingInputMode"]
        channels = {}
        for channel in self.request.get("InputDataConfig", []):
            name, source = channel["ChannelName"], channel["DataSource"].get("S3DataSource")
            channels[name] = {"TrainingInputMode": channel.get("InputMode", mode)}
            if source:
                transfers.download(self._s3, source["S3Uri"], ml / "input/data" / name)
        if checkpoints := self.request.get("CheckpointConfig"):
            uri = f"{checkpoints['S3Uri'].rstrip('/')}/"
            transfers.download(self._s3, uri, _checkpoint_folder(disk, checkpoints))
        resources = {"current_host": host, "hosts": self.hosts, "network_interface_name": "lo"}
        for name, value in (
            ("hyperparameters", self.request.get("HyperParameters", {})),
            ("inputdataconfig", channels),
            ("resourceconfig", {**resources, "current_instance_type": self.machine[0]}),
        ):
            (ml / f"input/config/{name}.json").write_text(json.dumps(value))

    def _upload(self):
        if self.status == "InProgress":
            self._enter("Uploading", "Uploading generated training model")
        output = self.request["OutputDataConfig"]
        prefix = f"{output['S3OutputPath'].rstrip('/')}/{self.name}/output"
        upload, names = transfers.upload_archive, ("model.tar.gz", "output.tar.gz")
        if output.get("CompressionType") == "NONE":
            upload, names = transfers.upload_loose, ("model", "data")
        for name, folder in zip(names, ("model", "output/data"), strict=True):
            folders = [node.container.disk / "opt/ml" / folder for node in self.launches[-1]]
            upload(self._s3, folders, f"{prefix}/{name}")
        # Named whether or not anything was written, and without a trailing slash.
        self._known["ModelArtifacts"] = {"S3ModelArtifacts": f"{prefix}/{names[0]}"}

    def _finish(self, status, secondary, reason):
        with self._lock:
            if "TrainingStartTime" in self._known:
                seconds = int(self._run_seconds()) + 1
                self._known["TrainingEndTime"] = time.time()
                self._known["TrainingTimeInSeconds"] = seconds
                self._known["BillableTimeInSeconds"] = seconds // 3 if self.is_spot else seconds
            if reason:
                self._known["FailureReason"] = reason[:1024]
            self._enter(secondary, f"Training job {status.lower()}")
            self.status = status


def _stock(container):
    return [*(container.entrypoint or []), *container.arguments]


def _checkpoint_folder(disk, config):
    return disk / config.get("LocalPath", "/opt/ml/checkpoints").lstrip("/")


def _algorithm_error(node):
    failure = node.container.disk / "opt/ml/output/failure"
    text = failure.read_text(errors="replace")[:1024] if failure.exists() else ""
    return f"AlgorithmError: {text}, exit code: {node.exit_code}"
