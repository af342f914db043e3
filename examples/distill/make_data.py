"""Writes tickets.jsonl: made-up support tickets, with no answers."""

import json
import random
from itertools import product
from pathlib import Path

PROBLEMS = (
    "I was charged twice for the {}.",
    "The invoice for my {} shows the wrong amount.",
    "My card payment for the {} was declined.",
    "The parcel with my {} has not arrived.",
    "The courier left my {} at the wrong house.",
    "Tracking says that my {} is still in transit.",
    "I forgot my password, so I cannot review the {}.",
    "I cannot log in to see my {}.",
    "Please change the username under which I saved the {}.",
)
PRODUCTS = (
    *("kettle", "desk lamp", "rain coat", "keyboard", "tent", "blender", "watch", "backpack"),
    *("printer", "sofa", "camera", "bicycle", "guitar", "mirror", "toaster", "helmet"),
    *("monitor", "rug", "drill", "umbrella", "heater", "suitcase", "router", "mattress"),
    *("scooter", "wallet", "speaker", "ladder", "blanket", "tripod", "oven", "jacket"),
    *("stroller", "hammock", "projector", "bookshelf"),
)


def main() -> None:
    tickets = [problem.format(thing) for problem, thing in product(PROBLEMS, PRODUCTS)]
    random.Random(0).shuffle(tickets)
    rows = (json.dumps({"prompt": ticket}) + "\n" for ticket in tickets)
    Path(__file__).with_name("tickets.jsonl").write_text("".join(rows))


if __name__ == "__main__":
    main()
