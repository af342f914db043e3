"""`gc` keeps the model of a script that version 0.1.0 ran and did not deliver.

The script saved `checkpoint-9` to `-11` and `final/` in the checkpoint folder, and only a log in
the output folder. 0.1.0 wrote the archive, which is never written again.
"""

import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).parents[1] / "store" / "script-checkpoints-format-1.tar.xz"


def test_gc_keeps_its_newest_checkpoint_and_its_undelivered_model(project, monkeypatch):
    monkeypatch.setenv("TUNELOCK_HOME", str(project.root / "home"))
    with tarfile.open(ARCHIVE) as tar:
        tar.extractall(project.root, filter="data")
    # This makes the store known to the new home.
    assert project.script("").set({"name": "saves"}).call("show", "saves").code == 0

    def weights():
        return {file.read_text() for file in project.store.rglob("weights")}

    assert weights() == {"step 9", "step 10", "step 11", "final model"}
    project.call("gc", "--yes")
    assert weights() == {"step 11", "final model"}
