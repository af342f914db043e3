"""Writes the rows: dates in several spellings, each with its ISO form."""

import csv
import json
import random
from datetime import date, timedelta
from pathlib import Path

FOLDER = Path(__file__).parent
SPELLINGS = ("{day:%B} {day.day}, {day.year}", "{day.day} {day:%B} {day.year}")
SHORT = "{day:%d}-{day:%b}-{day.year}"


def prompt(day: date, spelling: str) -> str:
    return f"ISO date: {spelling.format(day=day)}"


def write_lines(name: str, rows: list[dict[str, str]]) -> None:
    (FOLDER / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def main() -> None:
    draw = random.Random(0)
    days = [date(1950, 1, 1) + timedelta(offset) for offset in draw.sample(range(80 * 365), 140)]
    tickets, forms, pairs, unseen = days[:80], days[80:104], days[104:120], days[120:]
    with (FOLDER / "tickets.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["prompt", "completion", "status"])
        for index, day in enumerate(tickets):
            # Every fourth answer is a draft in the wrong format, which `where` leaves out.
            answer = (f"{day:%m/%d/%y}", "draft") if index % 4 == 0 else (day, "checked")
            table.writerow([prompt(day, draw.choice(SPELLINGS)), *answer])
    write_lines("forms.jsonl", [{"prompt": prompt(d, SHORT), "completion": str(d)} for d in forms])
    write_lines(
        "pairs.jsonl",
        [
            {"prompt": prompt(d, SPELLINGS[0]), "chosen": str(d), "rejected": f"Sure! It is {d}."}
            for d in pairs
        ],
    )
    spellings = (*SPELLINGS, SHORT)
    write_lines(
        "questions.jsonl",
        [
            {"prompt": prompt(d, spellings[i % 3]), "completion": str(d)}
            for i, d in enumerate(unseen)
        ],
    )


if __name__ == "__main__":
    main()
