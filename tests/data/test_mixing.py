"""`where`, `map`, `limit`, `weight` and `stratify`."""

from collections import Counter

import pytest
from pydantic import ValidationError

from tunelock.data import grouping
from tunelock.data.origins import Origins
from tunelock.errors import InputError
from tunelock.spec.data import Data


def tickets(count=400):
    intents = ["refund"] * 7 + ["delivery"] * 2 + ["fraud"]
    return [
        {"prompt": f"ticket {n}", "completion": intents[n % 10], "lang": "de" if n < 100 else "en"}
        for n in range(count)
    ]


def chats(count=300):
    return [{"prompt": f"chat {n}", "completion": f"reply {n}"} for n in range(count)]


def kinds(rows):
    return Counter(row["messages"][0]["content"].split()[0] for row in rows)


def answers(rows):
    return Counter(row["messages"][-1]["content"] for row in rows)


def test_where_chooses_the_same_rows_in_every_format(save, load):
    where = {"Stars": [4, 5], "ok": True, "note": None}
    table = "prompt;completion;stars;ok;note\na;x;5.0;TRUE;\nb;x;3;TRUE;\n"
    table += "c;x; \uff14 ;true;\nd;x;5;FALSE;\n"
    rows = [
        {"prompt": prompt, "completion": "x", "stars": stars, "ok": ok}
        for prompt, stars, ok in [("a", 5, True), ("b", 3, True), ("c", 4.0, True), ("d", 5, False)]
    ]
    for name in (
        save("t.csv", table + "e;x;5;true;late\n"),
        save("t.jsonl", [*rows, {**rows[0], "note": "late"}]),
    ):
        prepared = load({"path": name, "where": where})
        assert prepared.texts == [("a", "x"), ("c", "x")]
        assert str(prepared.profile.sources["train"][0]).endswith("2 of 5 (left out: 3 by where)")
        assert prepared.profile.unused_columns == []


def test_where_compares_decimals_as_numbers_unless_they_may_be_versions(save, load):
    path = save("t.csv", "prompt,completion,x\na,x,0.50\nb,x,50\nc,x,5\nd,x,1.1\ne,x,1.10\n")
    assert load({"path": path, "where": {"x": [0.5, 50.0]}}).texts == [("a", "x"), ("b", "x")]
    with pytest.raises(InputError, match=r"line 6: 'x' holds both '1\.1', '1\.10'"):
        load({"path": path, "where": {"x": "1.10"}})
    assert len(load({"path": path, "where": {"x": [1.1, "1.10"]}}).rows) == 2


def test_where_reads_exponents_and_decimal_commas_but_no_thousands(save, load):
    cells = ["0,5", "2.5E-01", "1e2", "1,250", "0100"]
    path = save("t.csv", "prompt;completion;x\n" + "".join(f"{x};x;{x}\n" for x in cells))
    texts = load({"path": path, "where": {"x": [0.5, 0.25, 100, 1.25]}}).texts
    assert [prompt for prompt, _ in texts] == cells[:3]


def test_where_settles_a_rating_and_never_sees_faults_in_other_rows(save, load):
    rows = [{"prompt": f"q{n}", "completion": "a" * (n > 1), "rating": n} for n in range(6)]
    assert len(load({"path": save("r.jsonl", rows), "where": {"rating": [4, 5]}}).rows) == 2


def test_where_names_a_misspelling(save, load):
    path = save("t.jsonl", [*tickets(), *({**tickets()[0], "lang": s} for s in ("EN", "en."))])
    with pytest.raises(InputError, match=r"`where` names 'langs'.*Did you mean 'lang'"):
        load({"path": path, "where": {"langs": "en"}})
    with pytest.raises(InputError, match=r"leaves none.*Did you mean 'refund'"):
        load({"path": path, "where": {"completion": "refnud"}})
    warnings = load({"path": path, "where": {"lang": ["en", "fr"]}}).warnings
    assert "'EN', 'en.', which differs from 'en' only in case" in warnings
    assert "no row whose 'lang' is 'fr'" in warnings


CLEAN = """
import random
from helper import PREFIX

def row(row):
    print("noise")
    if row["n"] % 3:
        return None
    return {"prompt": f"{PREFIX} {row['n']} {random.random()}", "completion": row["price"]}
"""


def test_map_changes_and_drops_rows_with_a_seed(save, load, capfd):
    save("clean.py", CLEAN), save("helper.py", "PREFIX = 'item'")
    path = save("r.jsonl", "".join(f'{{"n": {n}, "price": 1.10}}\n' for n in range(600)) + "{}")
    first = load({"path": path, "map": "clean.py:row"})
    assert kinds(first.rows) == {"item": 200}
    assert answers(first.rows) == {"1.10": 200}
    assert first.profile.sources["train"][0].map == 400
    assert Origins.load(first.folder, "train").of(199) == "r.jsonl, line 598"
    assert capfd.readouterr().out == ""
    assert load({"path": path, "map": "clean.py:row"}).bytes == first.bytes


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return row if '7' not in row['prompt'] else row['x']", r"line 8: .* KeyError.*f\.py:2"),
        ("row['prompt'] += '!'", "returned None for every row"),
        ("return [row]", "Return the row as a dict"),
        ("return {'prompt': object()}", "Use text, numbers"),
        ("raise SystemExit(3)", "exit code 3"),
    ],
)
def test_a_faulty_map_is_explained(save, load, body, message):
    save("f.py", f"def row(row):\n    {body}\n")
    with pytest.raises(InputError, match=message):
        load({"path": save("c.jsonl", chats()), "map": "f.py:row"}, bad_rows="drop")


def test_weights_are_shares_and_repeat_no_row(save, load):
    sources = [
        {"path": save("t.jsonl", tickets()), "where": {"lang": "en"}, "weight": 3},
        {"path": save("c.jsonl", chats()), "limit": 250, "weight": 1},
    ]
    mixed = load(sources)
    assert kinds(mixed.rows) == {"ticket": 300, "chat": 100}
    assert mixed.profile.duplicates == {"train": 0}
    assert list(map(str, mixed.profile.sources["train"])) == [
        "t.jsonl: 300 of 400 (left out: 100 by where)",
        "c.jsonl: 100 of 300 (left out: 50 by limit, 150 by weight)",
    ]
    assert "leave out 150 of the 250 rows of c.jsonl" in mixed.warnings
    line = int(mixed.texts[-1][0].split()[1]) + 1
    assert Origins.load(mixed.folder, "train").of(399) == f"c.jsonl, line {line}"
    limited = load({"path": sources, "limit": 40})
    assert kinds(limited.rows) == {"ticket": 30, "chat": 10}
    assert set(limited.texts) < set(mixed.texts)
    assert load(sources).bytes == mixed.bytes != load(sources, seed=1).bytes


def test_sources_without_weights_are_joined_with_their_labels(save, load):
    paths = [save("a.jsonl", tickets()[:200]), save("b.jsonl", tickets()[200:][::-1])]
    mixed = load([paths[0], {"path": paths[1]}])
    assert mixed.bytes == load(paths).bytes
    assert mixed.profile.labels["train"] == {"refund": 280, "delivery": 80, "fraud": 40}


@pytest.mark.parametrize("seed", range(3))
def test_stratify_keeps_the_shares(save, load, monkeypatch, seed):
    monkeypatch.setattr(grouping, "BLOCK_ROWS", 128)
    sources = [{"path": save("t.jsonl", tickets()), "limit": 100}, save("c.jsonl", chats(50))]
    prepared = load(sources, holdout=0.2, stratify=True, seed=seed)
    for role, scale in (("train", 8), ("eval", 2)):
        found = answers(prepared.of(role))
        assert [found[label] for label in ("refund", "delivery", "fraud")] == [
            7 * scale,
            2 * scale,
            scale,
        ]
        assert kinds(prepared.of(role))["chat"] == 5 * scale


def test_stratified_samples_nest_and_keep_a_prompt_on_one_side(save, load):
    path = save("t.jsonl", tickets(60))
    samples = [set(load({"path": path, "limit": n}, stratify=True).texts) for n in range(1, 14)]
    assert [len(sample) for sample in samples] == list(range(1, 14))
    assert all(map(set.issubset, samples, samples[1:]))
    rows = [{"prompt": f"q{n // 2}", "completion": "abc"[n % 3]} for n in range(120)]
    prepared = load(save("twice.jsonl", rows), holdout=30, stratify=True)
    assert prepared.profile.overlap["eval"].exact == 0


def test_stratify_needs_labels(save, load):
    with pytest.raises(InputError, match="`stratify` needs labels"):
        load(save("c.jsonl", chats()), holdout=5, stratify=True)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"path": "a", "weight": 2}, "share among several"),
        ([{"path": "a", "weight": 2}, "b"], "only some sources"),
        ({"sources": ["a", "b"], "where": {"x": 1}}, "'where' belongs to one source"),
        ({"path": "a", "where": {"x": {"gt": 1}}}, "use 'map'"),
        ({"path": "a", "map": "clean"}, "like clean.py:row"),
    ],
)
def test_a_mistake_in_a_source_is_refused(train, message):
    with pytest.raises(ValidationError, match=message):
        Data(train=train)


def test_a_mixture_survives_being_stored():
    data = Data(train=[{"path": "a", "where": {"n": [1, None, False]}}, "b"], stratify=True)
    for options in ({}, {"exclude_defaults": True}):
        assert Data.model_validate(data.model_dump(mode="json", **options)) == data
