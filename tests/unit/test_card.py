"""Tests the model card, which may be published."""

import xml.dom.minidom

from huggingface_hub import ModelCard

from qlorajob.api.report import Report
from qlorajob.planning import resolve
from qlorajob.planning.validation import validate
from qlorajob_trainer.export import card
from tests.support import jobs

REPORT = Report.model_construct(
    losses=[2.5], model_revision="abc", bits=4, precision="bf16", rows_read=9, rows_truncated=0, rows_skipped=0
)


def written(folder, **changes):
    spec = validate(jobs.manifest(**changes)).spec
    card.write(resolve.plan(spec, resolve.locations(spec, str)), REPORT, folder)
    return (folder / card.CARD_FILE).read_text()


def test_the_card_links_what_is_on_the_hub(tmp_path):
    text = written(tmp_path, dataset={"uri": "hf://datasets/acme/rows"})
    expected = {"base_model": "acme/base", "datasets": "acme/rows", "tags": ["lora", "qlora", "qlorajob"]}
    assert ModelCard(text).data.to_dict() == expected | {"library_name": "peft"}
    assert ModelCard(card.as_merged(text)).data.to_dict() == expected | {"library_name": "transformers"}
    (line,) = xml.dom.minidom.parse(str(tmp_path / card.PLOT_FILE)).getElementsByTagName("polyline")
    assert len(line.getAttribute("points").split()) == 2


def test_the_card_names_no_private_place_and_keeps_users_text_as_text(tmp_path):
    places = {"dataset": {"uri": "s3://private/rows"}, "output": {"uri": "s3://private/out"}}
    text = written(tmp_path, model={"uri": "file:///private/<b>{{ 1 }}|[x]"}, **places)
    assert "private" not in text
    assert "| Base model | <code>&lt;b&gt;{{ 1 }}&#124;&#91;x&#93;</code> |" in text
