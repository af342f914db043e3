from tests.support.kubernetes import kubernetes, kubernetes_daemons, on_kubernetes  # noqa: F401
from tests.support.slurm import on_slurm, slurm, slurm_daemons  # noqa: F401
from tests.support.sshd import on_ssh, sshd  # noqa: F401
