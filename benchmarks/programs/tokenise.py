"""Turn conversations into training tokens: `tokenise.py tunelock|trl MODEL FOLDER`.

Each side does its real start-up. Only the preparation of the rows is timed.
"""

import json
import os
import sys
import time
from pathlib import Path


def tunelock(model, folder):
    from tunelock.recipes import sft
    from tunelock.recipes.program import Progress
    from tunelock.recipes.training import Training

    class Timed(Training):
        def datasets(self, *args, **options):
            start = time.perf_counter()
            datasets = super().datasets(*args, **options)
            self.seconds = time.perf_counter() - start
            return datasets

        def run(self, _, train_dataset):
            self.rows = train_dataset

    os.environ.update(TUNELOCK_MODEL_DIR=model, TUNELOCK_DATA_DIR=str(folder))
    for name in ("output", "checkpoint", "tokens"):
        os.environ[f"TUNELOCK_{name.upper()}_DIR"] = str(folder / name)
    training = Timed({}, Progress())
    sft.train(training)
    return training.seconds, training.rows


def trl(model, folder):
    import datasets
    from trl import SFTConfig, SFTTrainer

    class Timed(SFTTrainer):
        def _prepare_dataset(self, *args, **options):
            start = time.perf_counter()
            rows = super()._prepare_dataset(*args, **options)
            self.seconds = time.perf_counter() - start
            return rows

    datasets.disable_caching()
    rows = datasets.Dataset.from_json(str(folder / "train.jsonl"), cache_dir=str(folder / "trl"))
    config = SFTConfig(str(folder / "trl"), use_cpu=True, bf16=False, report_to="none")
    trainer = Timed(model, config, train_dataset=rows)
    return trainer.seconds, trainer.train_dataset


if __name__ == "__main__":
    side, model, folder = sys.argv[1:]
    seconds, rows = {"tunelock": tunelock, "trl": trl}[side](model, Path(folder))
    ids = rows.data["input_ids"].combine_chunks().flatten().to_numpy()
    print(json.dumps({"seconds": seconds, "tokens": [len(rows), len(ids), int(ids.sum())]}))
