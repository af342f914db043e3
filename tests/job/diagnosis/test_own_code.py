"""A plain error is the user's bug if their own frame raised it, and their line is shown."""

import pytest

from tests.support.direct import run_directly
from tunelock.job.diagnosis import diagnose

OWN = "train.py:run"
LIBRARY = "/env/lib/python3.11/site-packages"
MAP = f"{LIBRARY}/datasets/arrow_dataset.py:_map_single"
GETATTR = f"{LIBRARY}/torch/nn/modules/module.py:__getattr__"
CALL = f"{LIBRARY}/torch/nn/modules/module.py:_call_impl"
SAVED_CONFIG = f"{LIBRARY}/peft/config.py:from_pretrained"
NOT_JSON = "import json\njson.loads('{')"


def traceback(message, *places):
    frames = [place.split(":") for place in places]
    lines = [f'  File "{path}", line 3, in {function}\n    run()' for path, function in frames]
    return "\n".join(["Traceback (most recent call last):", *lines, message])


@pytest.mark.parametrize(
    ("message", "places", "cause"),
    [
        ("AttributeError: 'NoneType' object has no attribute 'strip'", [OWN], "user_code"),
        ("NameError: name 'tok' is not defined", [MAP, OWN], "user_code"),
        ("AttributeError: 'DemoModel' object has no attribute 'head'", [OWN, GETATTR], "user_code"),
        (
            "TypeError: Net.forward() got an unexpected keyword argument 'a'",
            [OWN, CALL],
            "user_code",
        ),
        ("TypeError: Pair.__init__() got an unexpected keyword argument 'a'", [OWN], "user_code"),
        ("TypeError: DemoTrainer.save() takes 2 positional arguments", [OWN], "dependency"),
        ("ValueError: each record must have a target", ["rewards.py:length_reward"], "user_code"),
        ("ValueError: too many values to unpack", [OWN], "user_code"),
        ("AssertionError", [OWN], "user_code"),
        ("ImportError: cannot import name 'f' from 'rows' (/work/rows.py)", [OWN], "user_code"),
        (f"ImportError: cannot import name 'f' from 'a' ({LIBRARY}/a.py)", [OWN], "dependency"),
        ("AttributeError: module 'torch' has no attribute 'xpu'", [OWN], "dependency"),
        (
            "TypeError: LoraConfig.__init__() got an unexpected keyword argument 'new'",
            [OWN, SAVED_CONFIG],
            "dependency",
        ),
        (
            "RuntimeError: the size of tensor a (403) must match the size of tensor b",
            [OWN],
            "user_code",
        ),
        ("RuntimeError: the sample is malformed", [OWN], "unknown"),
        ("KeyError: 'slot'", [OWN, MAP], "unknown"),
        ("ValueError: one is enough", [OWN, MAP], "unknown"),
        ("KeyError: 'slot'", ["/jobs/runtime.zip/tunelock/recipes/sft.py:main"], "unknown"),
        ("TypeError: no signature", ["/work/attempt-1/call.py:main"], "unknown"),
    ],
)
def test_the_frame_that_raised_it_decides(message, places, cause):
    assert diagnose(traceback(message, *places), 1).cause == cause


@pytest.mark.parametrize(
    "message", ["torch.OutOfMemoryError: CUDA out of memory", "KeyError: 'slot'", "OSError: odd"]
)
def test_the_users_innermost_line_is_shown_whatever_the_cause(message):
    log = traceback(message, "main.py:<module>", OWN, "/usr/lib/python3.11/runpy.py:run", MAP)

    assert diagnose(log, 1).evidence == ['  File "train.py", line 3, in run', message]


def test_a_run_without_data_gets_its_line_and_no_advice_about_data(project):
    report = run_directly(project.script(NOT_JSON).spec)

    shown = project.call("why", report.run).out

    assert report.diagnosis["cause"] == "bad_data"
    assert 'File "train.py", line 2, in <module>' in shown
    assert "data" not in report.diagnosis["advice"]


def test_a_run_with_data_is_told_how_to_check_it(project):
    project.write("rows.jsonl", '{"prompt": "Hello", "completion": "Hi"}\n')
    project.script(NOT_JSON).set({"data": {"train": "rows.jsonl"}})

    assert "`tunelock data FILE`" in run_directly(project.spec).diagnosis["advice"]
