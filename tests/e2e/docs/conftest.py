from functools import partial

import pytest

from tests.e2e.docs.reader import Reader
from tests.support.aws import aws  # noqa: F401
from tests.support.endpoint import serve  # noqa: F401
from tests.support.hf import hf  # noqa: F401
from tests.support.kubernetes import kubernetes, kubernetes_daemons  # noqa: F401
from tests.support.llama import build_convertible_model
from tests.support.slurm import slurm, slurm_daemons  # noqa: F401
from tests.support.sshd import sshd  # noqa: F401


@pytest.fixture(scope="session")
def convertible_model(tmp_path_factory):
    return build_convertible_model(tmp_path_factory.mktemp("convertible-model"))


@pytest.fixture
def reader_of(project, convertible_model, request, monkeypatch):
    # A page may name a real registry or API. A call there goes to a proxy that does not exist.
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    return partial(
        Reader, project=project, fixture=request.getfixturevalue, model=convertible_model
    )
