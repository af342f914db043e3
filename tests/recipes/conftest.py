"""Calls recipes in this process, since a new one spends ten seconds on imports."""

import importlib
import itertools
import os
import signal
from unittest import mock

import pytest

from tests.recipes.launches import Launch


@pytest.fixture
def prepare(tmp_path, tiny_model):
    """Lay out the folders of one launch, without starting it."""
    numbers = itertools.count()

    def prepare(method, rows, *, model=tiny_model, **options):
        return Launch(tmp_path / f"launch-{next(numbers)}", method, rows, model, **options)

    return prepare


@pytest.fixture
def launch(prepare, monkeypatch, capsys):
    """Run a recipe, recording its batches. `stop_at` sends SIGTERM during that step."""

    def launch(method, rows, *, stop_at=None, exit_code=0, **options):
        job = prepare(method, rows, **options)
        recipe = importlib.import_module(f"tunelock.recipes.{method}")
        from transformers import Trainer

        training_step = Trainer.training_step

        def watched_step(trainer, model, inputs, *args):
            job.batches.append(inputs)
            if trainer.state.global_step + 1 == stop_at:
                os.kill(os.getpid(), signal.SIGTERM)
            return training_step(trainer, model, inputs, *args)

        with monkeypatch.context() as patch, mock.patch.dict(os.environ, job.environment):
            patch.setattr(Trainer, "training_step", watched_step)
            patch.chdir(job.folder)
            code = recipe.main([str(job.config)])
        job.stdout, job.stderr = capsys.readouterr()
        assert code == (143 if stop_at else exit_code), job.stderr
        return job

    return launch
