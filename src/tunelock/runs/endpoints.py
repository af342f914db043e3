"""Finds which of a spec's endpoints it uses, and for what."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tunelock.evaluation.metrics import JUDGE, REWARD
from tunelock.evaluation.suites import Suite, suites_of
from tunelock.spec.endpoints import Judge
from tunelock.spec.root import Spec
from tunelock.store.records import Record

if TYPE_CHECKING:
    from tunelock.endpoints.client import Endpoint


def endpoint_of(spec: Spec, name: str) -> "Endpoint":
    # Imported late, so that a spec without endpoints loads none of their code.
    from tunelock.endpoints.client import Endpoint

    return Endpoint(name, **spec.endpoints[name].model_dump(mode="json"))


def reward_judge(spec: Spec) -> Judge | None:
    """Return the judge of the GRPO reward `judge`: `evaluate.judge`, under the reward's `args`."""
    reward = next((each for each in spec.train.rewards if each.name == JUDGE), None)
    if reward is None:
        return None
    shared = spec.evaluate.judge.model_dump() if spec.evaluate.judge else {}
    return Judge.model_validate(shared | reward.args)


def reward_identity(spec: Spec) -> Record | None:
    """Return what a run's key covers of the judge that rewards it. Its address may change."""
    if (judge := reward_judge(spec)) is None:
        return None
    return {"rubric": judge.rubric, **endpoint_of(spec, judge.endpoint).settings}


def suite_judge(spec: Spec, suite: Suite, metric: str | None) -> Judge | None:
    """Return the judge that scores a suite under `metric`. None is a default not yet chosen."""
    if suite.is_reported or suite.settings.benchmark:
        return None
    if metric == REWARD or (metric is None and reward_judge(spec)):
        return reward_judge(spec)
    return suite.settings.judge if metric in (JUDGE, None) else None


def suite_endpoints(spec: Spec, suite: Suite, metric: str | None) -> list[str]:
    """Return the names of the endpoints that a suite calls under `metric`."""
    judge = suite_judge(spec, suite, metric)
    return [name for name in (suite.baseline.endpoint, judge.endpoint if judge else None) if name]


def evaluation_endpoints(spec: Spec) -> list[str]:
    """Return the names of the endpoints that the evaluation may call."""
    suites = suites_of(spec) if spec.endpoints else []
    return list(dict.fromkeys(n for s in suites for n in suite_endpoints(spec, s, s.metric)))


def used_endpoints(spec: Spec) -> Iterator["Endpoint"]:
    """Yield each endpoint that a run of the spec may call."""
    judge = reward_judge(spec)
    names = [spec.data.teacher if spec.data else None, judge.endpoint if judge else None]
    names += evaluation_endpoints(spec)
    return (endpoint_of(spec, name) for name in dict.fromkeys(names) if name)


def endpoint_secrets(spec: Spec) -> list[str]:
    return [endpoint.secret for endpoint in used_endpoints(spec) if endpoint.secret]
