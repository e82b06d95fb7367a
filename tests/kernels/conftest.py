import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def interpreter():
    if not os.environ.get("TRITON_INTERPRET"):
        pytest.skip("these need a process with Triton's interpreter, which `make test` starts")
    from tests.support import stand_ins

    stand_ins.mend_interpreter()
    with stand_ins.flash_attention_on_the_cpu():
        yield
