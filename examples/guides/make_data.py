"""Writes the made-up CSV files that the tutorial and the guides start from."""

import csv
import random
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

PRODUCTS = (
    *("kettle", "lamp", "keyboard", "tent", "blender", "backpack", "printer", "camera"),
    *("guitar", "mirror", "toaster", "helmet", "monitor", "rug", "drill", "umbrella"),
    *("heater", "router", "wallet", "speaker", "ladder", "blanket", "tripod", "jacket"),
)
AMOUNTS = {
    "a pair of": 2,
    "two": 2,
    "three": 3,
    "four": 4,
    "five": 5,
    "half a dozen": 6,
    "seven": 7,
    "eight": 8,
    "ten": 10,
    "a dozen": 12,
    "15": 15,
    "twenty": 20,
    "40": 40,
}
ORDERS = (
    "Please send us {goods}.",
    "Could we get {goods} by Friday?",
    "Room {number} needs {goods}.",
    "Hi, {goods} for the new office, thanks!",
    "Same address as order {number}: {goods}.",
    "We are short of {goods}.",
    "Add {goods} to invoice {number}, please.",
)
TICKETS = {
    "billing": (
        "I was charged twice for the {}.",
        "The invoice for my {} shows the wrong amount.",
        "My card payment for the {} was declined.",
        "Why did the {} cost more than the listed price?",
    ),
    "delivery": (
        "The parcel with my {} has not arrived.",
        "The courier left my {} at the wrong house.",
        "Tracking says that my {} is still in transit.",
        "When will the {} be shipped?",
        "Nobody was home when the {} came.",
    ),
    "repair": (
        "My {} broke after a week.",
        "Can you fix the crack in my {}?",
        "A part has come off the {}.",
    ),
    "account": ("I cannot log in to see my {}.", "I need a new password to review the {}."),
}


def write(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with (Path(__file__).parent / name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def write_orders(draw: random.Random) -> None:
    rows = []
    for index, (amount, thing) in enumerate(draw.sample(list(product(AMOUNTS, PRODUCTS)), 220)):
        message = draw.choice(ORDERS).format(
            goods=f"{amount} {thing}s", number=draw.randint(21, 99)
        )
        rows.append((1001 + index, message, f"{AMOUNTS[amount]} x {thing}"))
    write("tutorial/orders.csv", ("id", "message", "order"), rows)


def write_tickets(draw: random.Random) -> None:
    labelled = [
        (text.format(thing), team)
        for team, texts in TICKETS.items()
        for text, thing in product(texts, PRODUCTS)
    ]
    draw.shuffle(labelled)
    # An open ticket still has the team that a form guessed for it.
    rows = [
        (text, team, "closed") if index % 8 else (text, "billing", "open")
        for index, (text, team) in enumerate(labelled[5:])
    ]
    write("classifier/tickets.csv", ("ticket", "team", "status"), rows)
    write("classifier/inbox.csv", ("ticket",), [(text,) for text, _ in labelled[:5]])


def write_points(draw: random.Random) -> None:
    rows = [(x / 10, round(3 * x / 10 + draw.gauss(0, 0.1), 2)) for x in range(-10, 10)]
    write("launch-script/points.csv", ("x", "y"), rows)


if __name__ == "__main__":
    for writer in (write_orders, write_tickets, write_points):
        writer(random.Random(0))
