"""Tiny vision models with processors of their families' kinds, and pictures of plain colours for them to name."""

import io
import json
import random

import transformers
from PIL import Image

from tests.support import families
from tests.support.encoding import byte_tokenizer

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220), "yellow": (230, 230, 30)}
QUESTION = "Colour?"

TEMPLATE = (
    "{% for m in messages %}<start>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ 'IMAGE' if part.type == 'image' else part.text }}{% endfor %}{% endif %}<end>\n"
    "{% endfor %}{% if add_generation_prompt %}<start>assistant\n{% endif %}"
)
_GEMMA_TOKENS = {"boi_token": "<start_of_image>", "image_token": "<image_soft_token>", "eoi_token": "<end_of_image>"}
_QWEN_TOKENS = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")
_QWEN = {"image_processor_type": "Qwen2VLImageProcessor", "min_pixels": 56 * 56, "max_pixels": 112 * 112}
# For each family: an image's three tokens, what the template writes, and preprocessor_config.json.
_PROCESSORS = {
    "Gemma 3": (
        tuple(_GEMMA_TOKENS.values()),
        "<start_of_image>",
        {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 28, "width": 28}},
    ),
    "Qwen2.5-VL": (_QWEN_TOKENS, "".join(_QWEN_TOKENS), _QWEN),
    "Qwen3.5": (_QWEN_TOKENS, "".join(_QWEN_TOKENS), _QWEN | {"patch_size": 16}),
}


def write_model(family, folder, template=TEMPLATE, marks=("<start>", "<end>")):
    """The last of the template's `marks` ends a turn."""
    tokens, written, preprocessor = _PROCESSORS[family]
    named = {"extra_special_tokens": _GEMMA_TOKENS} if family == "Gemma 3" else {}
    tokenizer = byte_tokenizer(template.replace("IMAGE", written), (*marks, *tokens), marks[-1], plain=COLOURS, **named)
    config, (start, image, end) = families.config_of(family), tokenizer.convert_tokens_to_ids(list(tokens))
    config.image_token_id, config.text_config.eos_token_id = image, tokenizer.eos_token_id
    if family.startswith("Qwen"):
        config.vision_start_token_id, config.vision_end_token_id = start, end
    transformers.set_seed(0)
    model = families.published_class(family)(config)
    if family == "Gemma 3":  # it starts from zeros, and would show the language model nothing
        model.model.multi_modal_projector.mm_input_projection_weight.data.normal_(std=0.1)
    model.get_input_embeddings().weight.data[image] = 0  # no training reaches it
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    if family == "Gemma 3":
        (folder / "processor_config.json").write_text(json.dumps({"image_seq_length": config.mm_tokens_per_image}))
    return folder


def picture(colour, seed=0):
    """A file's bytes. Each seed gives another size and shade."""
    draw = random.Random(seed)
    shade = tuple(channel + draw.randint(-20, 20) for channel in COLOURS[colour])
    Image.new("RGB", (draw.choice([56, 84, 112]), draw.choice([56, 84])), shade).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def chat(content, answer):
    return [{"role": "user", "content": content}, {"role": "assistant", "content": answer}]


def write_rows(folder, count=48):
    """Each eighth row has no image, so some passes have none."""
    (folder / "images").mkdir(parents=True)
    rows = []
    for number in range(count):
        colour = list(COLOURS)[number % 4]
        (folder / f"images/{number}.png").write_bytes(picture(colour, number))
        rows.append({"messages": chat(f"<image>{QUESTION}", colour), "images": [f"images/{number}.png"]})
        rows += [{"messages": chat(f"Hello{'!' * (number // 8)}", "Hi.")}] * (number % 8 == 0)
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder
