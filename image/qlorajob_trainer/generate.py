"""Implements `qlorajob generate`, which has a model answer with and without a finished adapter.

The adapter is loaded as in the export's check: by plain PEFT, onto the quantised weights that it was trained with.
"""

import contextlib
import os
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig
from transformers.utils import logging

from qlorajob.api.generation import Answer, AnswerPair, Questions
from qlorajob.api.plan import Place, Plan
from qlorajob.api.spec import Quantization
from qlorajob_supervisor.protocol import channel
from qlorajob_trainer import library_warnings
from qlorajob_trainer.distributed.group import ProcessGroup
from qlorajob_trainer.models import base_model, precision
from qlorajob_trainer.models.adapter_files import TRAINING_FILE
from qlorajob_trainer.models.base_model import ModelInfo
from qlorajob_trainer.preflight import downloads, starting_point
from qlorajob_trainer.preflight.encoding import encoder_for, prompt_tokens
from qlorajob_trainer.storage.bucket import BucketStore
from qlorajob_trainer.storage.documents import RECIPE, TrainingIdentity

_MOST_TOKENS = 2**20


def answers(questions: Questions, scratch: Path) -> Iterator[AnswerPair]:
    library_warnings.silence_expected()
    from qlorajob_trainer.export.reloading import StreamedModel  # it imports bitsandbytes, which must be silenced first
    from qlorajob_trainer.preflight.checks import identify_model

    alone = ProcessGroup(0, 1, torch.device("cuda:0" if torch.cuda.is_available() else "cpu"))
    plan, recipe = _as_trained(questions.plan)
    base, download = downloads.describe_model(plan, base_model.resolve_commit(plan), recipe, alone)
    warnings: list[str] = []
    with contextlib.redirect_stdout(None):  # its line is about a training
        plan, adapted = starting_point.settle(plan, base, alone, scratch, warnings)
    assert adapted.adapter
    base.tokenizer.chat_template = adapted.tokenizer.chat_template  # so that the answers differ by the weights alone
    prompts = [_prompts(plan, each, questions) for each in (base, adapted)]
    if download:
        downloads.fetch_weights(base, download, alone)
    identify_model(adapted, alone)
    for warning in warnings:
        alone.warn(warning.replace("starting adapter", "adapter"))
    chosen = precision.choose("auto", base.config.model_type, precision.gpu_has_bf16(alone.device))
    loaded, stops = StreamedModel(plan, adapted, chosen.dtype, alone.device), adapted.stop_tokens
    added = adapted.tokenizer.convert_tokens_to_ids(list(adapted.own_tokens))
    with torch.no_grad(), chosen.autocast(alone.device):
        before = [_answer(loaded.model, base, each, questions.max_tokens, stops, added) for each in prompts[0]]
        loaded.add_adapter(adapted.adapter.folder)
        for prompt, tokens, without in zip(questions.prompts, prompts[1], before, strict=True):
            answer = _answer(loaded.model.eval(), adapted, tokens, questions.max_tokens, stops)
            yield AnswerPair(prompt=prompt, base=without, adapter=answer)


def _as_trained(plan: Plan) -> tuple[Plan, int]:
    """Return the plan with the output's quantisation, and the recipe that its model was set up with."""
    assert plan.adapter
    if not (content := _read(plan.adapter, TRAINING_FILE)):  # a published copy has only the report
        return plan, RECIPE
    begun = TrainingIdentity.model_validate_json(content)
    quantization = Quantization.model_validate(begun.fingerprint["quantization"])
    return plan.model_copy(update={"quantization": quantization}), begun.recipe


def _read(place: Place, key: str) -> bytes | None:
    if place.scheme != "file":
        return BucketStore(place, Path()).read(key)
    return path.read_bytes() if (path := Path(place.path, key)).is_file() else None


def _prompts(plan: Plan, base: ModelInfo, questions: Questions) -> list[list[int]]:
    encoder = encoder_for(plan, base)
    encoder.max_length = base.max_length(_MOST_TOKENS)
    numbered = enumerate(questions.prompts, 1)
    return [prompt_tokens(encoder, text, f"prompt {number}", questions.system).tolist() for number, text in numbered]


def _answer(
    model: Any, base: ModelInfo, prompt: list[int], most: int, stops: Collection[int], unknown: Sequence[int] = ()
) -> Answer:
    """Take the likeliest token each time. `unknown` are the tokens that only the adapter has."""
    is_seq2seq, ends = base.config.is_encoder_decoder, {*stops, base.tokenizer.eos_token_id} - {None}
    settings = GenerationConfig(
        do_sample=False,
        max_new_tokens=most if is_seq2seq else min(most, base.max_length(_MOST_TOKENS) - len(prompt)),
        eos_token_id=sorted(ends),
        pad_token_id=min(ends),
        suppress_tokens=list(unknown) or None,
    )
    given = torch.tensor([prompt], device=model.device)
    written = model.generate(input_ids=given, attention_mask=torch.ones_like(given), generation_config=settings)
    tokens = written[0, 1 if is_seq2seq else len(prompt) :].tolist()
    is_cut = tokens[-1] not in ends
    return Answer(text=base.tokenizer.decode(tokens if is_cut else tokens[:-1]), is_cut=is_cut)


if __name__ == "__main__":
    logging.disable_progress_bar()
    results = sys.stdout
    try:
        with tempfile.TemporaryDirectory(prefix="qlorajob-generate-") as folder, contextlib.redirect_stdout(sys.stderr):
            os.environ[channel.STATE_VARIABLE] = folder
            for pair in answers(Questions.model_validate_json(sys.stdin.buffer.read()), Path(folder)):
                print(pair.model_dump_json(ensure_ascii=True), file=results, flush=True)
    except (channel.Diagnosed, OSError) as error:  # the hub's errors too
        words = str(error).replace("spec.model.trustRemoteCode", "--trust-remote-code")
        sys.exit(f"qlorajob: {words.replace('spec.model.uri', '--model').removeprefix('spec.model.adapter: ')}")
