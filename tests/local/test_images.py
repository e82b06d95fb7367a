"""Training on images: what the model gets is what its own processor would give it."""

import base64
import io
import json

import peft
import pyarrow
import pyarrow.parquet
import pytest
import torch
import transformers
from PIL import Image

from qlorajob.api.plan import Place
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.data import examples, preparation, processor
from qlorajob_trainer.kernels.forward import ForwardPass
from qlorajob_trainer.models import base_model, precision
from qlorajob_trainer.preflight.encoding import encoder_for, processor_for
from tests.support import families, in_process, jobs, pictures, s3
from tests.support.pictures import QUESTION, chat, picture

RED, BLUE = picture("red", 1), picture("blue", 5)
IMAGE = {"type": "image"}


def text(words):
    return {"type": "text", "text": words}


def data_uri(content):
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


def in_16_bits():
    Image.new("I;16", (56, 56), 9000).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def users_processor(family, folder):
    """transformers' own, but for its part for videos."""
    kind = transformers.PROCESSOR_MAPPING[families.published_class(family).config_class]
    return processor._without_videos(kind).from_pretrained(folder)


def users_inputs(own, messages, images, **options):
    prompt = own.apply_chat_template(messages, **options)
    return own(text=[prompt], images=[[Image.open(io.BytesIO(each)) for each in images]], return_tensors="pt")


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return pictures.write_model("Qwen2.5-VL", tmp_path_factory.mktemp("qwen"))


@pytest.fixture
def prepare(qwen, tmp_path):
    (tmp_path / "red.png").write_bytes(RED)
    (tmp_path / "blue.png").write_bytes(BLUE)

    def run(rows, model=qwen, source=None, **spec):
        """`rows` are written as JSON Lines, unless they are a path already."""
        if isinstance(path := rows, list):
            (path := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        model = {"uri": f"file://{model}"} | spec.pop("model_settings", {})
        plan = in_process.plan_of(**jobs.merged({"model": model, "dataset": {"uri": f"file://{path}"}}, spec))
        folder = tmp_path / f"data-{len(list(tmp_path.glob('data-*')))}"
        preparation.prepare(
            source or plan.source, plan.dataset, encoder_for(plan, base_model.inspect(plan, None)), folder
        )
        return examples.load(folder, 0, 1)

    return run


@pytest.mark.parametrize("family", ["Gemma 3", "Qwen2.5-VL", "Qwen3.5"])
def test_a_micro_batch_has_the_loss_that_each_row_has_with_the_models_own_processor(prepare, tmp_path, family):
    folder = pictures.write_model(family, tmp_path / "model")
    two_turns = [*chat([text("This"), IMAGE, text("?")], "red"), *chat([IMAGE], "blue")]
    rows = [
        (two_turns, ["red.png", "blue.png"]),
        (chat("Hello.", "Hi."), []),
        (chat([IMAGE, text("?")], "b"), ["blue.png"]),
    ]
    data = prepare([{"messages": messages, "images": images} for messages, images in rows], folder).train
    model, own = families.published_class(family).from_pretrained(folder).train(), users_processor(family, folder)
    expected = 0
    for index, (messages, names) in enumerate(rows):
        if names:
            inputs = users_inputs(own, messages, [(tmp_path / name).read_bytes() for name in names])
        else:
            inputs = own(text=[own.apply_chat_template(messages)], return_tensors="pt")
        tokens, supervised = inputs["input_ids"], torch.from_numpy(data[index].supervised)
        assert tokens[0].tolist() == data[index].tokens.tolist()
        answers = "".join(f"{each['content']}<end>" for each in messages if each["role"] == "assistant")
        assert own.decode(tokens[0, supervised]) == answers
        expected += model(**inputs, labels=tokens.where(supervised, -100)).loss * supervised.sum()
    base = base_model.inspect(in_process.plan_of(model={"uri": f"file://{folder}"}), None)
    forward = ForwardPass.plain(model, precision.BY_NAME["fp32"], processor_for(base))
    found = -forward.log_probs(forward.collate([data[index] for index in range(3)])).sum()
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)


CHATML = ("<|im_start|>", "<|im_end|>")


@pytest.mark.parametrize(
    ("family", "name", "marks"),
    [
        ("Gemma 3", "gemma3", ("<start_of_turn>", "<end_of_turn>")),
        ("Qwen2.5-VL", "qwen2_5_vl", CHATML),
        ("Qwen3.5", "qwen3_vl", CHATML),
        ("Qwen3.5", "qwen3_5_think", CHATML),
    ],
)
def test_with_a_published_template_each_answer_follows_the_prompt_that_inference_gives(
    prepare, tmp_path, family, name, marks
):
    if not (path := jobs.ROOT / f".cache/templates/trl/chat_templates/{name}.jinja").exists():
        pytest.skip("`make test` installs TRL's chat templates")
    folder = pictures.write_model(family, tmp_path / "model", path.read_text(), marks)
    turns = [*chat([text("This"), IMAGE], "A."), *chat("Sure?", "Yes."), *chat([IMAGE, text("And this?")], "B.")]
    messages = [{"role": "system", "content": "Be brief."}, *turns]
    data = prepare([{"messages": messages, "images": ["red.png", "blue.png"]}], folder).train
    own, found = users_processor(family, folder), [data[index] for index in range(len(data))]
    for count, images in ((2, [RED]), (6, [RED, BLUE])):
        prompt = users_inputs(own, messages[:count], images, add_generation_prompt=True)["input_ids"][0].tolist()
        (example,) = (
            each
            for each in found
            if each.tokens[: len(prompt)].tolist() == prompt and each.supervised[len(prompt) :][:1].any()
        )
        assert (example.supervised[len(prompt) - 1], len(example.images) >= len(images)) == (False, True)


SPELLINGS = {
    "no placeholder": {"messages": chat(QUESTION, "red"), "image": "red.png"},
    "a bare part": {"messages": chat([IMAGE, text(QUESTION)], "red"), "Images": ["./red.png"]},
    "a part with a path": {"messages": chat([IMAGE | {"image": "red.png"}, text(QUESTION)], "red")},
    "OpenAI": {"messages": chat([{"type": "image_url", "image_url": {"url": data_uri(RED)}}, text(QUESTION)], "red")},
    "in the message": {"messages": [chat(QUESTION, "")[0] | {"images": ["red.png"]}, chat("", "red")[1]]},
    "LLaVA": {
        "conversations": [{"from": "human", "value": f"<image>{QUESTION}"}, {"from": "gpt", "value": "red"}],
        "image": "red.png",
    },
    "Alpaca": {"instruction": QUESTION, "output": "red", "images": '["red.png"]'},
    "a prompt": {"prompt": QUESTION, "completion": "red", "image_path": {"bytes": None, "path": "red.png"}},
}
PLAIN = {"messages": chat(f"<image>{QUESTION}", "red"), "images": ["red.png"]}


@pytest.mark.parametrize("row", SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_is_the_same_data(prepare, row):
    found = prepare([row]).summary
    assert (found.digest, found.warnings) == (prepare([PLAIN]).summary.digest, [])


def test_bytes_in_parquet_a_named_column_and_a_bucket_are_the_same_data(prepare, tmp_path, s3_url, s3_keys):
    expected = prepare([PLAIN]).summary.digest
    row = {"messages": chat(QUESTION, "red"), "photo": {"bytes": RED, "path": "gone.png"}}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "rows.parquet")
    data = prepare(tmp_path / "rows.parquet", dataset={"columns": {"images": "photo"}})
    assert (data.summary.digest, data.train[0].images[0].read().tobytes()) == (
        expected,
        Image.open(io.BytesIO(RED)).tobytes(),
    )
    client = s3.client(s3_url)
    client.create_bucket(Bucket="pictures")
    for key, content in (("set/train.jsonl", json.dumps(PLAIN).encode()), ("set/red.png", RED)):
        client.put_object(Bucket="pictures", Key=key, Body=content)
    for path in ("set", "set/train.jsonl"):
        place = Place.model_validate(
            {"scheme": "s3", "name": "pictures", "path": path, "field": "dataset", "s3": {"endpoint": s3_url}}
        )
        assert prepare(tmp_path, source=place).summary.digest == expected
    client.put_object(Bucket="pictures", Key=path, Body=json.dumps(PLAIN | {"images": str(tmp_path / "red.png")}))
    with pytest.raises(Diagnosed, match="the dataset has no such file"):
        prepare(tmp_path, source=place)


def test_another_picture_is_other_data_and_one_that_changes_later_is_noticed(prepare, tmp_path):
    before = prepare([PLAIN])
    (tmp_path / "red.png").write_bytes(picture("green", 1))
    assert prepare([PLAIN]).summary.digest != before.summary.digest
    with pytest.raises(Diagnosed, match=r"red\.png has changed"):
        before.train[0].images[0].read()


def test_a_photo_is_turned_upright_and_scaled_down(prepare, tmp_path):
    (exif := Image.Exif())[274] = 6
    Image.new("CMYK", (400, 100)).save(tmp_path / "red.png", "JPEG", exif=exif)
    (image,) = prepare([PLAIN], dataset={"maxImagePixels": 10_000}).train[0].images
    assert (image.size, image.read().size, image.read().mode) == ((50, 200), (50, 200), "RGB")


def test_an_image_is_never_cut_in_two(prepare):
    row = {"messages": [*chat("<image>", "red"), *chat("<image>", "blue")], "images": ["red.png", "blue.png"]}
    whole = prepare([row]).train[0]
    assert len(whole.images) == 2
    first_end = int(whole.supervised.argmax()) + len(["red", "<end>"])
    cut = prepare([row], training={"maxLength": first_end + 10}).train[0]
    assert (len(cut.tokens), len(cut.images)) == (first_end, 1)


@pytest.mark.parametrize(
    ("row", "spec", "words"),
    [
        (PLAIN | {"images": ["gone.png"]}, {}, "line 1: the image 'gone.png' cannot be read: No such file"),
        (PLAIN | {"images": ["rows.jsonl"]}, {}, "is none of JPEG, PNG"),
        (PLAIN | {"images": [data_uri(RED[:-40])]}, {}, "an image cannot be read"),
        (PLAIN | {"images": ["https://127.0.0.1/a.png"]}, {}, "not downloaded from URLs"),
        (PLAIN | {"images": [data_uri(in_16_bits())]}, {}, "more than 8 bits"),
        (PLAIN | {"images": [7]}, {}, "must be a path"),
        (PLAIN | {"images": ["red.png", "blue.png"]}, {}, "places for 1 images, and it has 2"),
        ({"messages": chat([IMAGE], "red")}, {}, "places for 1 images, and it has 0"),
        ({"messages": chat("Draw.", [IMAGE | {"path": "red.png"}])}, {}, "an answer has an image"),
        (PLAIN | {"video": "a.mp4"}, {}, "it has 'video'"),
        ({"messages": chat("a", "b")}, {"dataset": {"columns": {"images": "photo"}}}, "has an image in 'photo'"),
        (PLAIN, {"model_settings": {"chatTemplate": pictures.TEMPLATE}}, "0 times for 1 images"),
    ],
)
def test_a_row_whose_image_the_model_would_not_get_is_refused(prepare, row, spec, words):
    with pytest.raises(Diagnosed) as raised:
        prepare([row], **spec)
    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("family", "strategy"),
    [("Gemma 3", "ddp"), ("Qwen2.5-VL", "fsdp"), pytest.param("Qwen3.5", "zero2", marks=pytest.mark.long)],
)
def test_a_model_learns_to_name_colours_with_the_same_losses_on_one_pod_and_two(training, tmp_path, family, strategy):
    model, rows = pictures.write_model(family, tmp_path / "model"), pictures.write_rows(tmp_path / "rows")
    settings = {"epochs": None, "maxSteps": 60, "batchSize": 8, "learningRate": 0.005}
    for name, distributed, size in (("one", {}, 8), ("two", {"pods": 2, "strategy": strategy}, 3)):
        job = training(
            tmp_path / name,
            model={"uri": f"file://{model}"},
            dataset={"uri": f"file://{rows}"},
            training=settings | {"microBatchSize": size},
            distributed=distributed,
        )
        job["spec"]["output"]["merge"] = name == "one"
        status = jobs.run(job, tmp_path)
        assert (status["phase"], status.library_warnings, status["result"].get("warnings")) == ("Succeeded", [], None)
    assert jobs.report_in(tmp_path / "two")["losses"] == pytest.approx(
        jobs.report_in(tmp_path / "one")["losses"], abs=1e-3
    )

    kind = families.published_class(family)
    adapted = peft.PeftModel.from_pretrained(kind.from_pretrained(model), tmp_path / "two/adapter")
    for trained, folder in ((adapted, "two/adapter"), (kind.from_pretrained(tmp_path / "one/merged"), "one/merged")):
        own = users_processor(family, tmp_path / folder)
        for colour in pictures.COLOURS:
            question = chat([IMAGE, text(QUESTION)], "")[:1]
            inputs = users_inputs(own, question, [picture(colour, 999)], add_generation_prompt=True)
            answer = trained.generate(**inputs, max_new_tokens=8)[0, inputs["input_ids"].shape[1] :]
            assert own.decode(answer) == f"{colour}<end>"


@pytest.mark.long
def test_a_tower_that_is_named_as_a_target_trains_under_ddp_and_is_refused_where_it_would_hang(
    training, qwen, tmp_path
):
    def run(name, **distributed):
        job = training(
            tmp_path / name,
            model={"uri": f"file://{qwen}"},
            dataset={"uri": f"file://{rows}"},
            lora={"targetModules": ["qkv", "q_proj"]},
            training={"epochs": 1, "batchSize": 8, "microBatchSize": 1},
            distributed=distributed,
        )
        return jobs.run(job, tmp_path).get("failure") or jobs.report_in(tmp_path / name)

    rows = pictures.write_rows(tmp_path / "rows")
    assert run("two", pods=2)["losses"] == pytest.approx(run("one")["losses"], abs=1e-4)
    assert "fsdp cannot train layers that only images reach" in run("fsdp", pods=2, strategy="fsdp")["message"]
    assert "zero3 shards the vision tower" in run("zero3", pods=2, strategy="zero3")["message"]
