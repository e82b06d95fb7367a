"""Rows as the trainer encodes them, shown as text with « and » round what is learnt."""

import itertools
import json

import tokenizers
import transformers

from qlorajob.api.locations import Dataset
from qlorajob.api.plan import Place
from qlorajob_trainer.data import examples, preparation
from qlorajob_trainer.data.encoder import Encoder
from tests.support import models


def user(content, **keys):
    return {"role": "user", "content": content, **keys}


def assistant(content, **keys):
    return {"role": "assistant", "content": content, **keys}


def byte_tokenizer(template, special=("<start>", "<end>"), eos="<end>", plain=(), **options):
    """Each byte is a token, but for the added ones and for two line ends together."""
    vocabulary = {byte: at for at, byte in enumerate([*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "ĊĊ"])}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("Ċ", "Ċ")]))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(list(special))
    core.add_tokens(list(plain))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=eos, chat_template=template, **options)


def runs(example, tokenizer):
    """Alternately the text that is only read, and the text that is learnt."""
    pairs = itertools.groupby(zip(example.supervised, example.tokens.tolist(), strict=True), lambda pair: pair[0])
    return [tokenizer.decode([token for _, token in run]) for _, run in pairs]


def shown(example, tokenizer):
    return "".join(f"«{text}»" if at % 2 else text for at, text in enumerate(runs(example, tokenizer)))


class Prepared:
    """The rows, written to a file unless they are a path, and prepared as a job does it."""

    def __init__(
        self,
        folder,
        rows,
        tokenizer=None,
        max_length=2048,
        template_args=None,
        held_out=0.0,
        objective="sft",
        **dataset,
    ):
        path = rows
        if isinstance(rows, list):
            (path := folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        self.tokenizer = tokenizer or byte_tokenizer(models.CHAT_TEMPLATE)
        settings = Dataset.model_validate({"uri": "file:///rows", **dataset})
        encoder = Encoder(self.tokenizer, max_length, template_args=template_args, allow=settings.allow or ())
        target = next(folder / f"data-{n}" for n in itertools.count() if not (folder / f"data-{n}").exists())
        preparation.prepare(Place(scheme="file", path=str(path)), settings, encoder, target, objective=objective)
        self.data = examples.load(target, held_out, 1)
        self.warnings = self.data.summary.warnings

    @property
    def examples(self):
        return [self.data.train[index] for index in range(len(self.data.train))]

    @property
    def shown(self):
        return [shown(each, self.tokenizer) for example in self.examples for each in example.sequences]

    @property
    def learnt(self):
        return [text for example in self.examples for text in runs(example, self.tokenizer)[1::2]]
