"""A spec with stages whose model is a number, to which each stage adds."""

from tests.support.graded import SCORER

TRAIN = """
import json, os, pathlib, sys, time
gain, control = int(sys.argv[2]), pathlib.Path(os.environ["CONTROL"])
with (control / "trained").open("a") as notes:
    print(gain, file=notes)
while (control / f"hold-{gain}").exists():
    time.sleep(0.05)
if (control / f"fail-{gain}").exists():
    raise ValueError("learning_rate must be positive")
skill = gain + int(pathlib.Path(os.environ["TUNELOCK_MODEL_DIR"], "skill").read_text())
output = pathlib.Path(os.environ["TUNELOCK_OUTPUT_DIR"])
(output / "skill").write_text(str(skill))
(output / "metrics.json").write_text(json.dumps({"skill": skill}))
"""
SCORED = {"entry": "judge.py", "args": ["{model_dir}"], "metric": "right", "baseline": "base"}


def chained(project):
    """The base has the skill 2, and the stages `first` and `second` add 10 and 20."""
    project.write("base/skill", "2")
    project.write("train.py", TRAIN)
    project.write("judge.py", SCORER)
    script = {"method": "script", "entry": "train.py", "env": {"CONTROL": str(project.control)}}
    stages = [
        {"name": name, "train": {**script, "args": {"gain": gain}}}
        for name, gain in (("first", 10), ("second", 20))
    ]
    return project.set({"model": "base", "stages": stages, "recovery.max_restarts": 0})


def trained(project):
    """The gain of each training that has begun."""
    return project.notes("trained")
