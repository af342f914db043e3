"""The tasks of the `train` and `evaluate` flows. Each wraps a plain function of `pipeline`.

There is one cache: the store's `steps/`, which `plan` and an unchanged re-run also read without
Prefect. Each docstring says what its key covers, and `Step.inputs` computes it. A hit is used only
while its files are whole, and shows in Prefect as `Cached`.
"""

from tunelock.pipeline import evaluate, export, prepare, publish, train
from tunelock.pipeline.branches import branch
from tunelock.pipeline.evaluating import standalone
from tunelock.pipeline.results import (
    CheckedTarget,
    Data,
    Evaluation,
    Exported,
    Image,
    Output,
    Prefetched,
    Source,
    Submitted,
    Trained,
    TrainingRun,
)
from tunelock.runs.context import Context
from tunelock.tasks.retries import task


@task
def check_target(context: Context) -> CheckedTarget:
    """Check that the target can run the spec, and make its store. It has no key."""
    return prepare.check_target(context)


@task
def build_image(target: CheckedTarget) -> Image:
    """Build and push the image. Key: the build context or the base, and the requirements."""
    return prepare.build_image(target)


@task
def stage_source(target: CheckedTarget) -> Source:
    """Put the user's code in the store. Key: the bytes of the shipped files, and the entry."""
    return prepare.stage_source(target)


@task
def prefetch_data(target: CheckedTarget) -> Prefetched:
    """Put the rows, inputs and model in the store. Keys: the bytes of each, and how it is read."""
    return prepare.prefetch_data(target)


@task
def check_inputs(image: Image, source: Source, data: Prefetched) -> Data:
    """Count the rows' tokens, and stage the suites. Keys: the rows, the model and `evaluate`."""
    return prepare.check_inputs(image, source, data)


@task
def submit_training(training: TrainingRun) -> Submitted:
    """Start the job, or attach to it. It has no key: it asks the store and the platform."""
    return train.submit_training(training)


@task
def wait_for_job(submitted: Submitted) -> Trained:
    """Wait for a checksummed result, and replace lost machines. It has no key either."""
    return train.wait_for_job(submitted)


@task
def download_output(trained: Trained) -> Output:
    """Bring the result to this machine, and verify it. Key: the checksums of its files."""
    return train.download_output(trained)


@task
def evaluate_model(output: Output) -> Evaluation:
    """Score both models, and apply the gate. Key: their weights, the rows and `evaluate`."""
    return evaluate.evaluate_model(output)


@task
def export_model(output: Output) -> Exported:
    """Merge, pack or quantize the model, and evaluate each GGUF. Key: its weights and `export`."""
    return export.export_model(output)


@task
def publish_model(training: TrainingRun) -> str | None:
    """Publish a model that has passed its gate. Key: its files, its card and `publish`."""
    return publish.publish_model(training)


@task
def prefetch_evaluation_data(context: Context, image: Image) -> Data:
    """For a spec that trains nothing, put the held-out rows and the model in the store."""
    return standalone.prefetch_evaluation_data(context, image)


@task
def evaluate_subject(run: standalone.EvaluationRun) -> Evaluation:
    """Score a model that this flow has not trained. The key is that of `evaluate_model`."""
    return standalone.evaluate_subject(run)


def prepare_inputs(context: Context) -> Data:
    """Call the five preparing tasks, for a flow that never stops between them."""
    target = check_target(context)
    with branch(stage_source, target) as source, branch(prefetch_data, target) as data:
        return check_inputs(build_image(target), source(), data())
