"""What `output.formats` rules out in the rest of a spec."""

import pytest

from qlorajob.planning.findings import InvalidJob
from qlorajob.planning.validation import validate
from tests.support import jobs


def test_the_spec_alone_rules_out_all_that_is_not_lora():
    spec = {"lora": {"dora": True, "modulesToSave": ["lm_head"]}, "model": {"addTokens": ["<order>"]}}
    validate(jobs.manifest(**spec))
    with pytest.raises(InvalidJob, match="a GGUF adapter cannot hold added tokens: leave it out, or set") as raised:
        validate(jobs.manifest(**spec, output={"formats": ["gguf"]}))
    assert [each.path for each in raised.value.findings] == [
        "spec.lora.dora",
        "spec.lora.modulesToSave",
        "spec.model.addTokens",
    ]
