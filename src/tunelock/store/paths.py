"""Every path in a store. docs/topics/store.md describes what each holds."""

from __future__ import annotations

import re
from dataclasses import dataclass

RUNS = "runs"
ALIASES = "aliases"
TREES = "trees"
STEPS = "steps"
LEFTOVERS = "leftovers"
REPLIES = "replies"
FOLLOW_UP = "follow-up"
TOKENS = "tokens"
"""The folder of a ledger that counts what endpoints cost."""


def tree(digest: str) -> str:
    """Return the prefix of files that are stored by their content, such as sources and rows."""
    return f"{TREES}/{digest}"


def manifest(prefix: str) -> str:
    return f"{prefix}/manifest.json"


def payload(prefix: str, name: str = "") -> str:
    return f"{prefix}/files/{name}".rstrip("/")


def step_results(step: str) -> str:
    return f"{STEPS}/{step}"


def step_result(step: str, key: str) -> str:
    return f"{step_results(step)}/{key}.json"


def follow_ups(key: str) -> str:
    """One record for each training whose job may also give one model one file of prompts."""
    return f"{STEPS}/follow-ups/{key}"


def follow_up_keys(work: str) -> str:
    """The keys of the answers that a follow-up generates."""
    return f"{work}/keys.json"


def pin(name: str, reference_digest: str) -> str:
    return f"pins/{name}/{reference_digest}.json"


def alias(name: str, alias: str) -> str:
    """Return the prefix with one numbered record for each time that `name@alias` was moved."""
    return f"{ALIASES}/{name}/{alias}"


def fresh_starts(name: str, key: str) -> str:
    """Return the prefix with one numbered marker for each `--fresh` start of these inputs."""
    return f"fresh/{name}/{key}"


def smoke_runs(name: str) -> str:
    """Return the prefix with one record for each smoke run of a name."""
    return f"nights/{name}"


def notice(name: str, key: str) -> str:
    """Return the path of a sent notification or, with the key `last`, of the previous outcome."""
    return f"notices/{name}/{key}.json"


def leftover(job: str) -> str:
    """Return the path of the claim of a job whose clean-up has failed. It outlives its run."""
    return f"{LEFTOVERS}/{job}.json"


def sweep_sizes(run: str) -> str:
    """Return the path of the sizes of the sweeps that tried a run. It exists before the run."""
    return f"sweep-sizes/{run}.json"


@dataclass(frozen=True)
class Sweep:
    """The paths of a sweep. They are outside `runs/`, so a deleted run's spending still counts."""

    id: str

    @property
    def prefix(self) -> str:
        return f"sweeps/{self.id}"

    @property
    def limits(self) -> str:
        """The sweep's budget, and how many runs it has at once."""
        return f"{self.prefix}/terms.json"

    @property
    def settings(self) -> str:
        """One marker for each setting that the sweep has tried."""
        return f"{self.prefix}/settings"

    def setting(self, digest: str) -> str:
        return f"{self.settings}/{digest}.json"

    @property
    def ledger(self) -> str:
        return f"{self.prefix}/ledger"


def early_ledger(name: str, key: str) -> str:
    """Return the ledger of what endpoints cost before a run was recorded. The run takes it over."""
    return f"ledgers/{name}/{key}"


def reservation(ledger: str, job: str, token: str) -> str:
    """Return the path of a job's reservation. `token` tells apart commands that race for it."""
    return f"{ledger}/{job}/reserved-{token}.json"


def bill(ledger: str, job: str) -> str:
    return f"{ledger}/{job}/bill.json"


@dataclass(frozen=True)
class Run:
    id: str

    @property
    def prefix(self) -> str:
        return f"{RUNS}/{self.id}"

    @property
    def record(self) -> str:
        return f"{self.prefix}/run.json"

    @property
    def request(self) -> str:
        return f"{self.prefix}/request.json"

    @property
    def report(self) -> str:
        return f"{self.prefix}/report.json"

    @property
    def other_nights(self) -> str:
        """For a smoke run: a copy of the other targets' recent nights, for its HTML report."""
        return f"{self.prefix}/other-nights.json"

    @property
    def ledger(self) -> str:
        """What the run's jobs have reserved and were billed, unless a sweep pays for them."""
        return f"{self.prefix}/ledger"

    @property
    def sweep(self) -> str:
        """The record that names the sweep which pays for the run."""
        return f"{self.prefix}/sweep.json"

    @property
    def stages(self) -> str:
        """The record of the chain that the run is a stage of."""
        return f"{self.prefix}/stages.json"

    @property
    def waiters(self) -> str:
        """A marker for each command that waits for budget. `cancel` deletes it to end the wait."""
        return f"{self.prefix}/waiting"

    @property
    def exports(self) -> str:
        """The settings of the last `tunelock export` of each format."""
        return f"{self.prefix}/exports"

    def export(self, format: str) -> str:
        return f"{self.exports}/{format}.json"

    @property
    def evaluations(self) -> str:
        return f"{self.prefix}/evaluations"

    def evaluation(self, key: str) -> str:
        return f"{self.evaluations}/{key}"


def attempts(work: str) -> str:
    """Return the prefix of the attempts at a run's training, or at one of its evaluations."""
    return f"{work}/attempts"


@dataclass(frozen=True)
class Attempt:
    work: str
    number: int

    @classmethod
    def of_output(cls, prefix: str) -> Attempt | None:
        """Return the attempt whose `output` is at a prefix, or None for any other tree."""
        found = re.fullmatch(r"(.+)/attempts/(\d+)/job/output", prefix)
        return cls(found[1], int(found[2])) if found else None

    @property
    def prefix(self) -> str:
        return f"{attempts(self.work)}/{self.number}"

    @property
    def claim(self) -> str:
        return f"{self.prefix}/claim.json"

    @property
    def stop(self) -> str:
        return f"{self.prefix}/stop.json"

    @property
    def abandoned(self) -> str:
        """The record that the job was stopped for want of a machine, and is to be replaced."""
        return f"{self.prefix}/abandoned.json"

    @property
    def ending(self) -> str:
        return f"{self.prefix}/ending.json"

    @property
    def platform(self) -> str:
        return f"{self.prefix}/platform.json"

    @property
    def artifacts(self) -> str:
        """What a platform uploads by itself."""
        return f"{self.prefix}/artifacts"

    @property
    def synced(self) -> str:
        """The checkpoints that a platform syncs for an image with no runner. Attempts share it."""
        return f"{self.work}/synced"

    # The job writes only below here.

    @property
    def started(self) -> str:
        return f"{self.prefix}/job/started.json"

    @property
    def progress(self) -> str:
        return f"{self.prefix}/job/progress.json"

    @property
    def result(self) -> str:
        return f"{self.prefix}/job/result.json"

    @property
    def output(self) -> str:
        return f"{self.prefix}/job/output"

    @property
    def follow_up(self) -> str:
        """The work of the generation job that follows a training on its machine."""
        return f"{self.prefix}/job/{FOLLOW_UP}"

    @property
    def unfinished(self) -> str:
        """What launches wrote before they failed or were stopped, as one tree for each node."""
        return f"{self.prefix}/job/unfinished"

    @property
    def replies(self) -> str:
        """The replies of the judge that rewards a GRPO training."""
        return f"{self.prefix}/job/{REPLIES}"

    @property
    def tokens(self) -> str:
        """What each of the job's processes has spent on that judge."""
        return f"{self.prefix}/job/{TOKENS}"

    def run_time(self, start_number: int) -> str:
        """How long one start of a job under a budget has run on SageMaker."""
        return f"{self.prefix}/job/run-time/{start_number}.json"

    def stream(self, name: str) -> str:
        """The numbered chunks of `log` or `history`."""
        return f"{self.prefix}/job/{name}"

    @property
    def tokenised_rows(self) -> str:
        """A recipe's rows as tokens, which later attempts and other runs use too."""
        return f"{self.prefix}/job/tokenised-rows"

    def snapshots(self, kind: str) -> str:
        """The numbered copies of a `checkpoint`, an `export` or loose `state`."""
        return f"{self.prefix}/job/{kind}"


def written_by(life: int, rank: int) -> str:
    """Return the start of a chunk's or snapshot's name, unique to one node and one restart."""
    return f"{life:03d}-{rank:03d}-"


def numbered(prefix: str, number: int, writer: str = "") -> str:
    return f"{prefix}/{writer}{number:08d}"
