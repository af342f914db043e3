"""Programs that train and generate. Each runs as `python -m tunelock.recipes.NAME CONFIG.json`."""

import contextlib
import faulthandler
import gc
import os
import signal

# This runs before torch is imported, which takes long enough for a signal to arrive.
with contextlib.suppress(AttributeError, OSError, ValueError):
    faulthandler.register(signal.SIGUSR1, all_threads=True)

# Their imports make millions of objects and no garbage. `program.run` sets this back.
USUAL_THRESHOLD = gc.get_threshold()
gc.set_threshold(1_000_000)

# The libraries read these as they are imported.
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
os.environ.setdefault("TQDM_DISABLE", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
