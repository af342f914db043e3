from tests.support.aws import aws  # noqa: F401
from tests.support.hf import hf  # noqa: F401
from tests.support.kubernetes import kubernetes, kubernetes_daemons  # noqa: F401
from tests.support.slurm import slurm, slurm_daemons  # noqa: F401
from tests.support.sshd import sshd  # noqa: F401
