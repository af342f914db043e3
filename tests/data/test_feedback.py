"""KTO's rows, from the file to the score."""

from types import SimpleNamespace

import pytest

from tunelock.errors import InputError
from tunelock.evaluation.defaults import default_metric
from tunelock.evaluation.items import items_for, read_items
from tunelock.evaluation.suites import suites_of
from tunelock.pipeline.evaluating.rows import reading_method
from tunelock.pipeline.evaluating.scoring import Scorer
from tunelock.spec.root import Spec


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("label", "TRUE", "FALSE"),
        ("kto_tag", "1", "0"),
        ("Vote", "1.0", "-1"),
        ("feedback", "👍", "down"),
    ],
)
def test_feedback_is_read_as_people_write_it(save, load, column, good, bad):
    table = f"question,answer,{column}\nq,a,{good}\nq,b,{bad}\n"
    prepared = load(save("log.csv", table), "kto")
    assert prepared.texts == [("q", "a"), ("q", "b")]
    assert [row["desirable"] for row in prepared.rows] == [True, False]
    assert prepared.profile.columns["feedback"] == column


def test_only_the_last_answer_is_judged(save, load):
    turns = [{"role": role, "content": "x"} for role in ("user", "assistant") * 2]
    rows = [{"prompt": turns[:3], "completion": turns[3:], "liked": False}]
    (row,) = load(save("log.jsonl", rows), "kto", columns={"feedback": "liked"}).rows
    assert [turn.get("weight") for turn in row["messages"]] == [None, 0, None, None]
    assert row["desirable"] is False


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("prompt,completion,rating\nq,a,1\nq,b,5\n", "line 3: 'rating' is '5', which says neither"),
        ("prompt,completion,vote\nq,a,0\nq,b,1\nq,c,-1\n", "line 4: 'vote' holds both 0 and -1"),
        ("prompt,completion\nq,a\n", "feedback: COLUMN"),
        ("answer,label\na,true\n", "but kto needs"),
        ("prompt,chosen,rejected\nq,a,b\n", "Use the method dpo"),
    ],
)
def test_rows_without_clear_feedback_are_refused(save, load, table, message):
    with pytest.raises(InputError, match=message):
        load(save("log.csv", table), "kto", bad_rows="drop")


def test_where_leaves_out_the_neutral_votes(save, load):
    path = save("log.csv", "prompt,completion,vote\nq,a,0\nq,b,1\nq,c,-1\n")
    rows = load({"path": path, "where": {"vote": [1, -1]}}, "kto").rows
    assert [row["desirable"] for row in rows] == [True, False]


@pytest.fixture
def held_out(save, load):
    rows = [{"prompt": f"q{n}", "completion": f"a{n}", "label": n % 5 == 0} for n in range(100)]
    prepared = load(save("log.jsonl", rows), "kto", holdout=20, stratify=True)
    assert prepared.profile.labels["eval"] == {"undesirable": 16, "desirable": 4}
    assert "train.args.desirable_weight to about 4" in prepared.warnings
    return read_items(prepared.folder / "eval.jsonl")


def test_an_undesirable_answer_is_never_a_reference(held_out):
    assert default_metric(held_out, "kto", ()) == "reward_accuracy"
    assert [item.is_desirable for item in items_for("exact_match", held_out)] == [True] * 4
    assert sum(item.reference is None for item in items_for("judge", held_out)) == 16


def test_lowering_every_answer_is_no_gain(held_out):
    suite = SimpleNamespace(settings=SimpleNamespace(pattern=None), lower_is_better=lambda _: False)
    staged = SimpleNamespace(metric="reward_accuracy", labels=[], overlapping=[])

    def score(loss_of):
        given, before = (
            [{"sides": [{"loss": loss(item), "tokens": 2}]} for item in held_out]
            for loss in (loss_of, lambda _: 5.0)
        )
        rows = Scorer(None, suite, staged, held_out).score(given, before, before)
        assert {row.baseline.score for row in rows} == {0.5}
        return sum(row.candidate.score for row in rows) / len(rows)

    assert score(lambda _: 9.0) == 0.5
    assert score(lambda item: 9.0 - 2 * item.is_desirable + item.index / 100) == 0.7
    assert score(lambda item: 9.0 + 2 * item.is_desirable + item.index / 100) == 0.3


@pytest.mark.parametrize("scoring", [{"metric": "mine.py:score"}, {"pattern": r"(\w+)"}])
def test_a_suites_own_rows_keep_their_feedback_under_every_metric(scoring):
    evaluate = {"data": "votes.csv", "metric": "exact_match", **scoring}
    values = {"model": "acme/model", "data": "log.csv", "train": {"method": "kto"}}
    spec = Spec.model_validate({"name": "votes", **values, "evaluate": evaluate})
    assert [reading_method(spec, suite) for suite in suites_of(spec)] == ["kto"]
