"""The store in a bucket, through the real client."""

import random
import shutil
import socket
from array import array

import pytest
from huggingface_hub import constants

from tests.backends.hf_jobs.work import BUCKET, STORE
from tunelock.errors import (
    AccessDeniedError,
    InputError,
    NotFoundError,
    PaymentRequiredError,
    TransientError,
)
from tunelock.source.buckets import fetch_bucket
from tunelock.source.locations import locate
from tunelock.spec.source import Source
from tunelock.store import hf_bucket, hub, open_store
from tunelock.store.records import create_record
from tunelock.store.trees import files_under, get_tree, is_stored, keep_tree, require_manifest


@pytest.fixture
def store(hf):
    store = open_store(f"{STORE}/a prefix/")
    store.make()
    return store


def test_a_prefix_is_a_whole_path_segment_over_many_pages(store, hf):
    hf.buckets.page_size = 1
    for path in ("runs/a/x", "runs/a/deep/y", "runs/ab/y", "runs-old/z"):
        store.write(path, b"12")
    assert (store.children("runs"), store.children("runs/a")) == (["a", "ab"], ["deep", "x"])
    assert store.sizes("runs/a") == {"x": 2, "deep/y": 2}
    store.remove("runs/a")
    store.remove("runs-old/z")
    store.remove("absent")
    assert list(hf.buckets.files(BUCKET)) == ["a prefix/runs/ab/y"]
    assert (store.read("runs/a/x"), store.children("absent")) == (None, [])


def test_the_first_record_stands(store):
    assert [create_record(store, "claim", {"by": n}) for n in (1, 2)] == [{"by": 1}] * 2


def test_small_large_and_empty_files_come_back_as_they_went(
    store, hf, tmp_path, monkeypatch, capfd
):
    monkeypatch.setattr(hf_bucket, "_IN_CHUNKS_BYTES", 100)
    files = {"empty": "", "deep/b [1]*#?%20.txt": "small", "ünï code": "large" * 100}
    for name, text in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(text)
    tree = keep_tree(store, files_under(tmp_path / "in"))
    assert is_stored(store, tree)
    get_tree(store, tree, require_manifest(store, tree), tmp_path / "out")
    assert {name: file.read_text() for name, file in files_under(tmp_path / "out").items()} == files
    assert hf.hub.requests.count(("GET", f"/api/buckets/{BUCKET}/xet-read-token")) == 1
    assert not store.download("absent", tmp_path / "absent")
    assert capfd.readouterr().err == "", "no progress bars"


def test_weights_of_many_chunks_come_back_through_xet(store, tmp_path, monkeypatch):
    monkeypatch.setattr(hf_bucket, "_IN_CHUNKS_BYTES", 100)
    numbers = random.Random(0)
    weights = array("f", (numbers.gauss() for _ in range(100_000))).tobytes() + bytes(200_000)
    (tmp_path / "in").write_bytes(weights)
    store.upload(tmp_path / "in", "weights")
    assert store.download("weights", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == weights


@pytest.mark.parametrize(("status", "kind"), [(403, AccessDeniedError), (503, TransientError)])
def test_a_fault_of_xet_has_the_class_of_its_cause(store, hf, status, kind):
    hf.hub.xet.refusal = status
    with pytest.raises(kind):
        store.write("a", b"1")
    assert hf.buckets.files(BUCKET) == {}


@pytest.mark.parametrize(("seconds", "tokens"), [(900, 1), (59, 3)])
def test_a_xet_token_serves_every_write_until_it_is_about_to_expire(store, hf, seconds, tokens):
    hf.hub.xet.token_seconds = seconds
    for name in "abc":
        open_store(store.url).write(name, name.encode())
    assert hf.hub.requests.count(("GET", f"/api/buckets/{BUCKET}/xet-write-token")) == tokens
    assert [store.read(name) for name in "abc"] == [b"a", b"b", b"c"]


@pytest.mark.parametrize("paths", [["bad"], ["good", "bad"]])
def test_a_file_that_the_hub_leaves_out_of_a_batch_is_an_error(store, hf, paths):
    hf.buckets.failing = {"a prefix/bad"}
    with pytest.raises(TransientError, match="a prefix/bad"):
        store.write_many(dict.fromkeys(paths, b"1"))


def test_the_bucket_is_made_private_and_a_public_one_is_refused(store, hf):
    assert hf.buckets.all[BUCKET].private
    hf.buckets.all[BUCKET].private = False
    with pytest.raises(InputError, match="is public"):
        store.make()


def test_a_source_is_read_from_a_prefix_or_an_archive(store, hf, tmp_path):
    def fetched(uri):
        folder = fetch_bucket(locate(Source(path=uri), tmp_path).uri, 1)
        return folder, {name: file.read_text() for name, file in files_under(folder).items()}

    hf.buckets.put("acme/code", {"v1/train.py": "old", "v1/lib/a.py": "", "v10/other.py": ""})
    assert fetched("hf://buckets/acme/code/v1")[1] == {"train.py": "old", "lib/a.py": ""}
    hf.buckets.put("acme/code", {"v1/train.py": "new"})
    folder, files = fetched("hf://buckets/acme/code/v1/")
    assert files["train.py"] == "new"
    shutil.make_archive(tmp_path / "code", "zip", folder)
    store.upload(tmp_path / "code.zip", "code.zip")
    assert fetched(f"{store.url}/code.zip")[1] == files


CALLS = {
    "read": lambda store: store.read("x"),
    "children": lambda store: store.children("x"),
    "write": lambda store: store.write("x", b"1"),
}


@pytest.mark.parametrize("call", CALLS)
def test_an_outage_is_never_absence(store, hf, no_backoff, call):
    hf.hub.fail_with = 503
    with pytest.raises(TransientError, match="503"):
        CALLS[call](store)


@pytest.mark.parametrize(
    ("status", "kind"),
    [(401, AccessDeniedError), (402, PaymentRequiredError), (403, AccessDeniedError)],
)
def test_a_refusal_has_the_class_of_its_cause(store, hf, status, kind):
    hf.hub.fail_with = status
    with pytest.raises(kind):
        store.read("a")


@pytest.mark.parametrize("call", ["read", "children"])
def test_a_bucket_that_the_token_cannot_see_is_never_empty(store, hf, call):
    hf.log_in(hf.hub.stranger_token)
    with pytest.raises(NotFoundError, match=f"hf buckets create {BUCKET} --private"):
        CALLS[call](store)


@pytest.mark.parametrize("call", ["read", "children"])
def test_a_hub_that_never_answers_is_given_up_on(store, monkeypatch, no_backoff, call):
    monkeypatch.setattr(hub, "TIMEOUT_SECONDS", 0.02)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(TransientError, match="Cannot reach"):
            CALLS[call](store)


@pytest.mark.parametrize("url", ["hf://acme/x", "hf://buckets/x", "hf://buckets/a/b/../c"])
def test_what_is_no_bucket_is_refused(url):
    with pytest.raises(InputError, match="Write hf://buckets/owner/name"):
        open_store(url)
