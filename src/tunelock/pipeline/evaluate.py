"""The last step: evaluating a model and applying the gate."""

from tunelock.evaluation.verdict import Verdict
from tunelock.pipeline.evaluating.follow_up import wait_for_follow_up
from tunelock.pipeline.evaluating.generated import Candidate
from tunelock.pipeline.evaluating.models import output_of
from tunelock.pipeline.evaluating.step import EvaluateStep
from tunelock.pipeline.results import Evaluation, IdentifiedRun, Output
from tunelock.runs import events
from tunelock.runs.attempts import Attempt
from tunelock.staging.step import PENDING


def evaluate_model(output: Output) -> Evaluation:
    """Evaluate the model that a training has made."""
    assert output.trained.attempt is not None
    events.started("evaluate")
    step = step_for_attempt(output.trained.training, output.trained.attempt)
    return evaluate_step(step, saw_training=output.trained.state != "cached")


def step_for_attempt(run: IdentifiedRun, trained: Attempt) -> EvaluateStep:
    def candidate() -> Candidate:
        model = output_of(run.context.store, trained)
        return Candidate(model, run.job.models.get("model"), metrics=trained.result.metrics)

    return EvaluateStep(run.context, run.staged.evaluation, run.job, candidate)


def evaluate_step(step: EvaluateStep, *, saw_training: bool = False) -> Evaluation:
    """Run the step. It has no verdict if there is nothing to evaluate, or a job still runs."""
    result = step.run() if wait_for_follow_up(step, saw_training=saw_training) else PENDING
    verdict = Verdict.model_validate(result.value) if result.value else None
    evaluation = Evaluation(result.state, verdict)
    evaluation.announce()
    return evaluation
