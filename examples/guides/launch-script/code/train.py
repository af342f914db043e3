"""Fits a slope. It knows nothing of tunelock, and finds its newest checkpoint itself."""

import argparse
import csv
import json
from pathlib import Path

import linefit

parser = argparse.ArgumentParser()
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--report", default="mean_error")
args = parser.parse_args()

with args.data.open() as file:
    points = [(float(row["x"]), float(row["y"])) for row in csv.DictReader(file)]

Path("saves").mkdir(exist_ok=True)
saves = sorted(Path("saves").glob("step-*.json"))
state = json.loads(saves[-1].read_text()) if saves else {"step": 0, "slope": 0.0}

for step in range(state["step"] + 1, args.steps + 1):
    slope = state["slope"] - 0.2 * linefit.gradient(state["slope"], points)
    state = {"step": step, "slope": slope}
    scores = linefit.scores(slope, points)
    print(f"step {step}/{args.steps} loss {scores['mean_error']:.4f}")
    if step % 10 == 0:
        Path(f"saves/step-{step:04d}.json").write_text(json.dumps(state))
    if step % 25 == 0:
        print(args.report, scores[args.report])

Path("model.json").write_text(json.dumps(state))
Path("scores.json").write_text(json.dumps(linefit.scores(state["slope"], points)))
