"""Causes that no phrase foresees, and what a verdict says about where an error came from."""

import pytest

from qlorajob_supervisor import stacks
from tests.support import logs
from tests.support.logs import SITE

TRAIN, FORWARD = "transformers/trainer.py:train", "transformers/models/llama/modeling_llama.py:forward"


def raised(message, *places, code="work()"):
    """A traceback from the user's main module through the places, which lie in site-packages unless they say."""
    lines = ["Traceback (most recent call last):", '  File "/code/train.py", line 7, in <module>', "    main()"]
    for place in places:
        file, _, function = place.rpartition(":")
        lines += [f'  File "{file if file[0] in "/<" else f"{SITE}/{file}"}", line 99, in {function}', "    work()"]
    return [*lines[:-1], f"    {code}", *message.split("\n")]


@pytest.mark.parametrize(
    ("reason", "lines"),
    [
        ("DependencyMismatch", raised("AttributeError: 'Cache' object has no attribute 'seen'", TRAIN, FORWARD)),
        ("DependencyMismatch", raised("NameError: name 'Batch' is not defined", "zoo/patch.py:apply", "<string>:run")),
        ("DependencyMismatch", raised("TypeError: unwrap() got an unexpected keyword argument 'keep'", TRAIN)),
        ("DependencyMismatch", raised("RuntimeError: this needs zoo 2.1 or newer", "zoo/check.py:check")),
        ("DependencyMismatch", raised("ValueError: the name is taken", "zoo/__init__.py:<module>")),
        ("DependencyMismatch", raised("KeyError: 'zoo7'", "transformers/models/auto/configuration_auto.py:get")),
        ("LibraryError", raised("AttributeError: 'NoneType' object has no attribute 'replace'", TRAIN)),
        ("LibraryError", raised("AttributeError: 'LlamaModel' object has no attribute 'model'", TRAIN)),
        ("LibraryError", raised("SyntaxError: invalid syntax", "zoo/patch.py:apply", "<string>:<module>")),
        ("LibraryError", raised("KeyError: 3", TRAIN, "/code/zoo_compiled_cache/Trainer.py:step")),
        ("LibraryError", raised("KeyError: 3", "/home/me/fork/src/transformers/trainer.py:train")),
        ("LibraryError", raised("ValueError: the cache must be empty", TRAIN, FORWARD)),
        ("LibraryError", raised("RuntimeError: x INTERNAL ASSERT FAILED at a.cpp, sizes must match", TRAIN)),
        ("LibraryError", raised("FileNotFoundError: No such file or directory: 'a/optimizer.pt'", "a/b.py:save")),
        ("UserCodeError", raised("AttributeError: 'Options' object has no attribute 'rate'")),
        (
            "UserCodeError",
            raised("AttributeError: 'Net' object has no attribute 'a'", "torch/nn/modules/module.py:__getattr__"),
        ),
        ("UserCodeError", raised("TypeError: tune() got an unexpected keyword argument 'rate'")),
        ("UserCodeError", raised("ValueError: the image must be square", code="raise ValueError(problem)")),
        ("InvalidArguments", raised("ValueError: warm-up is longer than the training", "zoo/config.py:check")),
        ("InvalidArguments", raised("ValueError: the batch size (3) must be divisible by 8", "zoo/rl.py:__init__")),
        ("ShapeMismatch", raised("RuntimeError: mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)")),
        ("ShapeMismatch", raised("ValueError: the mask should be of size (1, 9), but is (1, 8)", TRAIN, FORWARD)),
        ("VisionInputMismatch", raised("ValueError: there are 2 videos for 1 placeholder", "zoo/text.py:encode")),
        ("VisionInputMismatch", raised("IndexError: list index out of range", "transformers/image_utils.py:size")),
        ("CompileFailure", raised("KeyError: 'buf3'", TRAIN, "torch/_inductor/scheduler.py:fuse")),
        ("GpuArchUnsupported", raised("RuntimeError: this kernel requires capability 9.0", TRAIN, "zoo/ops.py:run")),
        ("CheckpointMismatch", raised("KeyError: 'exp_avg'", TRAIN, "zoo/engine.py:load_checkpoint")),
        ("DeviceMapMismatch", raised("RuntimeError: move the mask to the GPU first", TRAIN, FORWARD)),
        ("DatasetInvalid", raised("KeyError: 'answer'", "zoo/data/rows.py:convert")),
    ],
    ids=lambda value: value if isinstance(value, str) else value[-1][:60],
)
def test_the_structure_names_the_cause(reason, lines):
    assert logs.reason_in(lines) == reason


def test_a_verdict_says_where_the_error_came_from():
    places = (TRAIN, "/code/loss.py:compute_loss", "peft/tuners/lora.py:forward", "/usr/lib/python3.11/re.py:sub")
    bar = " 37%|███▋      | 37/100 [00:37<01:03,  1.00it/s]"
    libraries = logs.record("libraries", versions={"peft": "0.22.0"})
    failure = logs.failure_in([bar, *raised("re.error: bad escape", *places), libraries])
    assert failure.model_dump(exclude={"fix", "pod"}, exclude_none=True) == {
        "reason": "LibraryError",
        "message": "peft 0.22.0 raised re.error: bad escape in forward.",
        "library": "peft",
        "library_version": "0.22.0",
        "function": "forward",
        "user_line": "/code/loss.py:99",
        "phase": "forward",
        "step": 38,
        "evidence": [
            'File "/code/loss.py", line 99, in compute_loss',
            f'File "{SITE}/peft/tuners/lora.py", line 99, in forward',
            "re.error: bad escape",
        ],
    }


@pytest.mark.parametrize(
    ("phase", "places"),
    [
        ("import", ["zoo/__init__.py:<module>"]),
        ("loading", ["transformers/modeling_utils.py:from_pretrained"]),
        ("data", [TRAIN, "torch/utils/data/dataloader.py:__next__"]),
        ("forward", ["/mnt/pvc/datasets/src/datasets/tune.py:main", FORWARD]),
        ("backward", [TRAIN, "torch/_tensor.py:backward", FORWARD]),
        ("optimizer", [TRAIN, "torch/optim/adam.py:step"]),
        ("evaluation", [TRAIN, "transformers/trainer.py:evaluate", FORWARD]),
        ("saving", [TRAIN, "transformers/trainer.py:_save_checkpoint"]),
        ("resuming", [TRAIN, "transformers/trainer.py:_load_from_checkpoint"]),
    ],
)
def test_the_outermost_telling_frame_gives_the_phase(phase, places):
    assert logs.failure_in(raised("KeyError: 1", *places)).phase == phase


@pytest.mark.parametrize(
    ("error", "start"),
    [
        (
            "ImportError: cannot import name 'Cache' from 'transformers.utils'",
            "peft 0.9 and transformers 5.1 do not fit",
        ),
        ("AttributeError: 'Config' object has no attribute 'rank'", "peft 0.9 and trl may not fit"),
        ("ImportError: this needs bitsandbytes", "A package is missing"),
    ],
)
def test_a_mismatch_names_both_packages_and_says_when_that_is_a_guess(error, start):
    libraries = logs.record("libraries", versions={"peft": "0.9", "transformers": "5.1"})
    assert logs.failure_in([*raised(error, "trl/a.py:load", "peft/b.py:wrap"), libraries]).message.startswith(start)


def test_a_bare_assertion_keeps_its_condition():
    failure = logs.failure_in(raised("AssertionError", TRAIN, code="assert len(groups) == 2"))
    assert failure.evidence[-1] == "AssertionError: assert len(groups) == 2"


def test_nobody_is_sent_to_generated_code():
    failure = logs.failure_in(raised("KeyError: 1", TRAIN, "/tmp/torchinductor_me/ab/cab7.py:call", "<string>:run"))
    assert (failure.user_line, failure.function) == ("/code/train.py:7", "train")
    assert "cab7" not in failure.model_dump_json()


def test_an_exceptions_name_keeps_its_case():
    failure = logs.failure_in(raised("json.decoder.JSONDecodeError: Expecting value"))
    assert failure.message == "json.decoder.JSONDecodeError: Expecting value at train.py:7."


def test_a_notebooks_traceback_is_read_too():
    lines = [
        "AssertionError                            Traceback (most recent call last)",
        *("Cell In[4], line 2", "      1 trainer = make()", "----> 2 trainer.train()"),
        f"File {SITE}/transformers/trainer.py:99, in Trainer.train(self, resume)",
        *("     98 groups = split()", "---> 99 assert groups", "    100 raise OSError('No space left on device')"),
        "AssertionError: ",
    ]
    failure = logs.failure_in(lines)
    assert (failure.reason, failure.function, failure.user_line) == ("LibraryError", "train", "Cell In[4]:2")
    assert failure.evidence[-1] == "AssertionError: assert groups"


@pytest.mark.parametrize(
    ("file", "owner"),
    [
        ("/usr/local/lib/python3.10/dist-packages/peft/a.py", "peft"),
        ("C:\\env\\Lib\\site-packages\\peft\\a.py", "peft"),
        ("/opt/pytorch/torch/distributed/distributed_c10d.py", "torch"),
        (f"{SITE}/six.py", "six"),
        (f"{SITE}/zoo-1.0-py3.11.egg/zoo/a.py", "zoo"),
        (f"{SITE}/qlorajob_trainer/loop.py", "qlorajob"),
        ("/root/.cache/huggingface/modules/transformers_modules/acme/modeling.py", "transformers_modules"),
        ("/usr/lib64/python3.9/json/decoder.py", stacks.STANDARD_LIBRARY),
        ("<eval_with_key>.3", stacks.GENERATED),
        ("/qlorajob/work/train.py", None),
        ("/code/src/datasets/rows.py", None),
        ("/tmp/ipykernel_7/31.py", None),
    ],
)
def test_whose_a_file_is(file, owner):
    assert stacks.owner_of(file) == owner
