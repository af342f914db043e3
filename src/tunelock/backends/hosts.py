"""The base of the backends that start jobs from a host: an SSH node, or a cluster's login node.

They call tunelock's own functions there, and keep each job's files in a folder of the host.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import field_validator

from tunelock.backends.base import Backend, read_runtime
from tunelock.backends.options import Exact, Hourly
from tunelock.errors import AccessDeniedError, InputError, MissingExtraError, TransientError
from tunelock.job.clients import bundled_pip
from tunelock.job.description import Job
from tunelock.job.host import node
from tunelock.spec.fields import Section, Text, VariableName
from tunelock.store.ssh import SshStore
from tunelock.store.ssh.client import HOST, HOST_FORM
from tunelock.store.ssh.link import link_to

_OLDEST_PYTHON = (3, 8)
_OLDEST_PYTHON_FOR_RECIPES = (3, 11)
_INSTALLERS = ["pip", "ensurepip"]


class HostOptions(Section):
    host: Text | None = None
    """An alias of the user's ssh config, or `[user@]host[:port]`. By default, this machine."""
    home: Text = "~/.tunelock"
    """The node's folder for jobs, environments and, by default, the store.

    It is created with mode 700. Spaces and quotes work, but `$` and `:` are refused.
    """
    python: Text | None = None
    """The node's Python on which jobs run, such as `~/miniconda3/envs/train/bin/python`.

    By default, `python3` on its `PATH`.
    """
    environment: dict[VariableName, Exact] = {}  # noqa: RUF012
    """Variables for every job there, such as `HF_HOME` or `CUDA_VISIBLE_DEVICES`.

    They are stored, and are no part of a run's key. Quote a value like `"2.10"`.
    """
    price: Hourly | None = None
    """What a rented node costs, in US dollars an hour. It makes the target a paid one."""

    @field_validator("host")
    @classmethod
    def _is_host(cls, host: str | None) -> str | None:
        if host is not None and not HOST.fullmatch(host):
            raise ValueError(f"is not a host. {HOST_FORM}, with no password and no options")
        return host

    @field_validator("home")
    @classmethod
    def _is_folder(cls, home: str) -> str:
        if not home.startswith(("/", "~/")) or not home.strip("~/"):
            raise ValueError(f"{home!r} is not a folder on the node. Start it with / or ~/")
        # Older Pythons expand a variable in the path and install elsewhere. A colon splits PATH.
        if "$" in home or ":" in home:
            raise ValueError(f"{home!r} cannot hold environments. Leave out $ and :, and use ~/")
        return home.rstrip("/")

    @field_validator("python")
    @classmethod
    def _is_program(cls, python: str | None) -> str | None:
        if python is not None and not (python and python.isprintable()):
            raise ValueError(f"{python!r} is not a program. Give a name or a path on the node")
        return python


class HostBackend(Backend):
    """The store, the logs and the Python of a backend whose jobs have a folder on a host."""

    options: HostOptions
    keeps_logs_on_disk = True
    has_torch = False
    has_users_logins = True

    def __init__(self, options: HostOptions) -> None:
        super().__init__(options)
        self._host, self._home = options.host or "this machine", options.home
        self._call: Callable[..., Any] = _call_here
        if options.host:
            link = link_to(options.host)
            link.spare_python = options.python or link.spare_python
            self._call = link.call
        self.is_paid = options.price is not None

    def default_store(self) -> str:
        if self.options.host is None:
            return str(Path(self._home, "store").expanduser().resolve())
        return f"ssh://{self._host}/{self._home.lstrip('/')}/store"

    def make_store(self) -> None:
        self._call(node.make_home, self._home)

    def check(self, job: Job) -> None:
        self._store_there(job)

    def check_path(self, path: str, key: str) -> None:
        if not (path.startswith(("/", "~/")) and self._call(node.exists, path)):
            raise InputError(
                f"{key}: {path} is not on {self._host}.", "Give an absolute path there."
            )

    def check_packages(self, names: Iterable[str]) -> None:
        python = self._python(list(names))
        if python["missing"]:
            raise MissingExtraError(
                f"{python['path']} on {self._host} lacks {', '.join(python['missing'])}.",
                "Add it to 'requirements', or name another Python as the target's 'python'.",
            )

    def logs(self, job_id: str, cursor: Any = None) -> tuple[list[str], Any]:
        lines, cursor = self._call(node.logs, self._home, job_id, cursor or 0)
        return lines, cursor

    def remove_log(self, job_id: str, size: int) -> None:
        self._call(node.remove_log, self._home, job_id, size)

    def _python(self, packages: list[str]) -> dict[str, Any]:
        """Return the `path` and `version` of the jobs' Python, and the packages it is `missing`."""
        options = self.options
        return dict(self._call(node.describe_python, options.python, options.environment, packages))

    def _python_for(self, job: Job) -> dict[str, Any]:
        """Return the jobs' Python, or raise if it is too old for this job."""
        python = self._python(_INSTALLERS)
        oldest = _OLDEST_PYTHON_FOR_RECIPES if job.is_recipe else _OLDEST_PYTHON
        if tuple(python["version"]) < oldest:
            raise InputError(
                f"{python['path']} on {self._host} is Python {format_version(python['version'])}, "
                f"and this job needs {format_version(oldest)}.",
                "Name a newer one as the target's 'python'.",
            )
        return python

    def _send(
        self,
        submit: Callable[..., None],
        job: Job,
        secrets: Mapping[str, str],
        python: Mapping[str, Any] | None,
        **request: Any,
    ) -> None:
        """Call the function on the host that starts the job. `python` is from `_python_for`."""
        store = self._store_there(job)
        self._call(node.make_home, self._home)
        request |= {
            "job": job.to_json(),
            "home": self._home,
            "store": store,
            "python": python and python["path"],
            "environment": self.options.environment,
            "borrows_pip": python and python["missing"] == _INSTALLERS and self._send_pip(),
        }
        # The host has no client for a bucket until the runner brings one.
        runtime = read_runtime(job) if "://" in store else b""
        self._call(submit, request, dict(secrets), body=lambda: [runtime])
        if self.options.host:
            self._call(node.leave_python_link)

    def _store_there(self, job: Job) -> str:
        """Return the store's URL or folder as the job opens it."""
        if not job.store.startswith("ssh://"):
            return job.store
        store = SshStore(job.store)
        if store.host != self.options.host:
            own = f"ssh://{self._host}/..., " if self.options.host else ""
            raise InputError(
                f"A job on {self._host} cannot use the store {store.url}, which names another "
                "host.",
                f"Write {own}a folder mounted on both, or an s3:// URI.",
            )
        return store.folder

    def _send_pip(self) -> bool:
        """Send our bundled pip wheel, since Debian's and Ubuntu's Python has no pip."""
        wheel = bundled_pip()
        if wheel and self._call(node.lacks_pip, self._home):
            self._call(node.keep_pip, self._home, body=lambda: [wheel.read_bytes()])
        return wheel is not None


def _call_here(
    function: Callable[..., Any], *arguments: Any, body: Callable[[], Iterable[bytes]] | None = None
) -> Any:
    """Call a function as `Link.call` does, but in this process."""
    try:
        return function(*arguments, *([body()] if body else []))
    except PermissionError as error:
        raise AccessDeniedError(f"{error}.", "Name a folder of your own as 'home'.") from error
    except OSError as error:
        raise TransientError(f"{error}.") from error


def format_version(version: Iterable[int]) -> str:
    return ".".join(map(str, version))
