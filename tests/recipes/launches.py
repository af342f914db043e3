"""The folders of one launch of a recipe, and rows to give it."""

import json
import os
import subprocess
import sys

from safetensors.numpy import load_file
from tokenizers import Tokenizer


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "look_up",
            "description": "Finds an order.",
            "parameters": {
                "type": "object",
                "properties": {"code": {"type": "string", "description": "Its code."}},
                "required": ["code"],
            },
        },
    }
]


def calling(**arguments):
    function = {"name": "look_up", "arguments": arguments}
    return assistant("", tool_calls=[{"id": "abcdefghi", "type": "function", "function": function}])


ROWS = {
    "sft": [{"messages": [user(f"q{i}"), assistant("ab" * (1 + i % 3))]} for i in range(10)],
    "dpo": [
        {"prompt": [user(f"q{i}")], "chosen": [assistant("yes")], "rejected": [assistant(f"n{i}")]}
        for i in range(10)
    ],
    "kto": [
        {"messages": [user(f"q{i}"), assistant("yes" if i < 5 else f"n{i}")], "desirable": i < 5}
        for i in range(10)
    ],
    "grpo": [{"prompt": [user(f"q{i}")], "answer": str(i)} for i in range(5)],
}
VARYING_REWARD = [{"name": "regex", "args": {"pattern": "[a-z]"}}]
SMALL_GRPO = {"num_generations": 2, "per_device_train_batch_size": 4, "max_completion_length": 6}


class Launch:
    def __init__(
        self, folder, method, rows, model, *, validation=(), files=(), environment=(), **config
    ):
        self.folder, self.method, self.model = folder, method, model
        self.output, self.checkpoints = folder / "output", folder / "checkpoints"
        self.batches = []
        (folder / "data").mkdir(parents=True)
        name = "prompts" if method == "generate" else "train"
        for stem, content in ((name, rows), ("validation", validation)):
            if content:
                lines = "".join(json.dumps(row) + "\n" for row in content)
                (folder / "data" / f"{stem}.jsonl").write_text(lines)
        for path, text in dict(files).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        self.environment = {
            "TUNELOCK_MODEL_DIR": str(model),
            "TUNELOCK_DATA_DIR": str(folder / "data"),
            "TUNELOCK_OUTPUT_DIR": str(self.output),
            "TUNELOCK_CHECKPOINT_DIR": str(self.checkpoints),
            "TUNELOCK_PROGRESS_FILE": str(folder / "progress.jsonl"),
            "TUNELOCK_RUN_ID": "test-run",
            **{name: str(value) for name, value in dict(environment).items()},
        }
        if resume_from := config.pop("resume_from", None):
            self.environment["TUNELOCK_RESUME_FROM"] = str(resume_from)
        self.config = folder / "config.json"
        self.config.write_text(json.dumps(config))

    def run(self, processes=1):
        """Run the recipe as a program of its own."""
        torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
        recipe = ["-m", f"tunelock.recipes.{self.method}", str(self.config)]
        return subprocess.run(
            [sys.executable, *(torchrun if processes > 1 else []), *recipe],
            env={**os.environ, **self.environment},
            cwd=self.folder,
            capture_output=True,
            text=True,
        )

    def progress(self, key):
        """Return the progress records that hold `key`."""
        records = map(json.loads, (self.folder / "progress.jsonl").read_text().splitlines())
        return [record for record in records if key in record]

    @property
    def warnings(self):
        return " ".join(record["warning"] for record in self.progress("warning"))

    @property
    def error(self):
        return self.stderr.splitlines()[-1]

    @property
    def finished_steps(self):
        markers = self.checkpoints.glob("checkpoint-*/DONE")
        return sorted(int(marker.parent.name.split("-")[1]) for marker in markers)

    @property
    def weights(self):
        return weights_in(self.output)

    def checkpoint(self, step):
        return self.checkpoints / f"checkpoint-{step}"

    def exported(self, name):
        return json.loads((self.output / name).read_text())

    def decode(self, ids):
        tokenizer = Tokenizer.from_file(str(self.model / "tokenizer.json"))
        return tokenizer.decode([int(i) for i in ids if i >= 0], skip_special_tokens=False)


def weights_in(folder):
    (file,) = folder.glob("*.safetensors")
    return {name: tensor.tobytes() for name, tensor in load_file(file).items()}
