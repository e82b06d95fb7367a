import asyncio
import types

import tenacity

from qlorajob.controller.cache import Cache
from qlorajob.controller.kube import ApiError
from qlorajob.controller.watches import Watches


def test_filling_the_cache_outlasts_an_api_server_that_is_down(monkeypatch, caplog):
    errors = [ApiError(503, b"restarting"), TimeoutError()]

    async def uids(*_):
        if errors:
            raise errors.pop(0)
        return set()

    monkeypatch.setattr(Watches._existing.retry, "wait", tenacity.wait_none())
    asyncio.run(Watches(types.SimpleNamespace(uids=uids), Cache(), None, []).until_filled())
    assert (errors, "503: restarting" in caplog.text) == ([], True)
