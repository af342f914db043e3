"""Prepares a training's follow-up: the evaluation's generation job, run on the same machine.

It was described before the model existed, so its model and its answers' keys are completed here.
A job cannot take a lease, since it writes only under its own prefix. Instead it stores the keys
that it wants, and leaves out those that another training's follow-up wanted first.
"""

from __future__ import annotations

import json
import time
from dataclasses import replace

from tunelock.hashing import digest_value
from tunelock.job.description import ADAPTER_CONFIG, CHAT_TEMPLATE, Job
from tunelock.job.leases import Leases
from tunelock.store import Store, paths
from tunelock.store.records import Record, peek_record, read_record, write_record
from tunelock.store.trees import Manifest, in_parallel, is_stored, require_manifest

TRAINED = "trained"
"""Stands in a follow-up's description for the digest of the model that is still to be trained."""


def prepare_follow_up(store: Store, training: Job) -> Job:
    """Return a finished training's follow-up, less the answers that another job provides."""
    assert training.follow_up_job is not None
    return _without_others_answers(store, _completed(store, training, training.follow_up_job))


def peers_folder(key_inputs: Record) -> str:
    """Return where the follow-ups are listed that may give one model these prompts."""
    return paths.follow_ups(digest_value([key_inputs["weights"], key_inputs["prompts"]])[:32])


def peers(store: Store, key_inputs: Record) -> list[paths.Attempt]:
    """Return the attempts at a training whose follow-up may give one model these prompts."""
    folder = peers_folder(key_inputs)
    found = in_parallel(lambda name: peek_record(store, f"{folder}/{name}"), store.children(folder))
    return [paths.Attempt(each["work"], each["attempt"]) for each in found if each]


def is_trained(model: Record) -> bool:
    """Return whether a reference stands for the model that is still to be trained."""
    return model.get("digest") == TRAINED


def _completed(store: Store, training: Job, job: Job) -> Job:
    """Return the follow-up with the trained model, and with a `key` for each set of answers."""
    output = training.paths.output
    manifest = require_manifest(store, output)
    steps = (read_record(store, training.paths.result) or {})["metrics"].get("steps", 1)
    name = next(name for name, model in job.models.items() if is_trained(model))
    sets = []
    for each in job.config["sets"]:
        inputs = dict(each["key_inputs"])
        if each["model"] == f"{{{name}_dir}}":
            inputs["weights"] = _of_output(inputs["weights"], manifest)
            each = {**each, "base": each["base"] if "base" in inputs["weights"] else None}
        if each["template"] == f"{{{name}_dir}}":
            chat = manifest.files.get(CHAT_TEMPLATE, {}).get("sha256")
            other = inputs["template"] and _of_output(inputs["template"], manifest)
            inputs["template"] = chat or other
        if "training" in inputs:
            inputs["training"] = {**inputs["training"], "steps": int(steps)}
            each = {**each, "training": inputs["training"]}
        sets.append({**each, "key": digest_value(inputs)})
    model = {**_of_output(job.models[name], manifest), "tree": output}
    return replace(job, models={**job.models, name: model}, config={**job.config, "sets": sets})


def _of_output(stand_in: Record, manifest: Manifest) -> Record:
    """Return a stand-in with the output's digest. Only an adapter keeps its base."""
    base = {"base": stand_in["base"]} if ADAPTER_CONFIG in manifest.files else {}
    return {"digest": manifest.digest, **base}


def _without_others_answers(store: Store, job: Job) -> Job:
    """Return the job without the sets that are cached, or that another job generates."""
    sets = [each for each in job.config["sets"] if not _is_cached_or_leased(store, each["key"])]
    at = time.time()

    def announce(is_final: bool) -> None:
        keys = {each["key"]: each["name"] for each in sets}
        record = {"keys": keys, "at": at, "is_final": is_final}
        write_record(store, paths.follow_up_keys(job.work), record)

    def is_taken(entry: Record) -> bool:
        for work in {peer.follow_up for peer in peers(store, entry["key_inputs"])} - {job.work}:
            other = peek_record(store, paths.follow_up_keys(work))
            if other and entry["key"] in other["keys"]:
                result = peek_record(store, paths.Attempt(work, 1).result) or {}
                is_first = other["is_final"] or (other["at"], work) < (at, job.work)
                if is_first and result.get("status", "succeeded") == "succeeded":
                    return True
        return False

    # Written before the others' are read, so of two that race, at least one sees the other.
    announce(is_final=False)
    sets = [each for each in sets if not is_taken(each)]
    announce(is_final=True)
    # A model is downloaded only if a set that is left names its folder.
    named = json.dumps(sets)
    models = {name: model for name, model in job.models.items() if f"{name}_dir" in named}
    return replace(job, models=models, config={**job.config, "sets": sets})


def _is_cached_or_leased(store: Store, key: str) -> bool:
    if record := peek_record(store, paths.step_result("generate", key)):
        return is_stored(store, record["tree"])
    lease = Leases(store, key).current()[1]
    return lease is not None and (lease.attempt is not None or not lease.has_expired)
