"""Which proxy leads to an API server. Nothing is connected to."""

import pytest
from yarl import URL

from qlorajob.controller.kubeconfig import KubeconfigError
from qlorajob.controller.proxies import proxy_for

PROXY = "http://127.0.0.1:3128"
EXEMPTIONS = [
    ("10.96.0.1", "", False),
    ("10.96.0.1", "10.0.0.0/8", True),
    ("10.96.0.1", "a.test, 10.96.5.5/16 ,", True),
    ("10.96.0.1", "10.97.0.0/16,fd00::/8", False),
    ("10.96.0.1", "10.96.0.1", True),
    ("10.96.0.1", "10.96.0.1:443", True),
    ("10.96.0.1:6443", "10.96.0.1:443", False),
    ("10.96.0.1", "0.1,.0.1,10.*", False),
    ("10.96.0.1", "10.96.0.0/99", False),
    ("10.96.0.1", "a.test,*", True),
    ("[fd00::1]", "fd00::/8", True),
    ("[fd00::1]", "fd00:0::1", True),
    ("[fd00::1]:6443", "[fd00::1]:6443", True),
    ("[fd00::1]:6443", "[fd00::1]:443", False),
    ("api.corp.test", "corp.test", True),
    ("api.corp.test", ".corp.test", True),
    ("api.corp.test", "*.corp.test", True),
    ("API.corp.test", "CORP.test", True),
    ("corp.test", "corp.test", True),
    ("corp.test", ".corp.test,*.corp.test", False),
    ("acorp.test", "corp.test", False),
    ("api.corp.test:6443", "corp.test:6443", True),
    ("api.corp.test:6443", "corp.test:443,:6443", False),
    ("api.corp.test", "0.0.0.0/0", False),
    ("localhost:6443", "", True),
    ("127.0.0.2:6443", "", True),
    ("[::1]:6443", "", True),
]


@pytest.mark.parametrize(("server", "no_proxy", "is_exempt"), EXEMPTIONS)
def test_no_proxy_is_read_as_kubectl_reads_it(server, no_proxy, is_exempt):
    proxy = proxy_for(URL(f"https://{server}"), "", {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy})
    assert proxy == (None if is_exempt else URL(PROXY))


@pytest.mark.parametrize(
    ("server", "proxy_url", "environment", "expected"),
    [
        ("https://a.test", "", {"HTTPS_PROXY": PROXY, "https_proxy": "http://b.test"}, PROXY),
        ("https://a.test", "", {"HTTPS_PROXY": "", "https_proxy": "127.0.0.1:3128"}, PROXY),
        ("https://a.test", "", {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, None),
        ("http://a.test", "", {"HTTP_PROXY": PROXY, "HTTPS_PROXY": "http://b.test"}, PROXY),
        ("https://a.test", "", {"HTTPS_PROXY": PROXY, "NO_PROXY": "b.test", "no_proxy": "a.test"}, PROXY),
        ("https://a.test", "", {"HTTPS_PROXY": "socks5://b.test", "no_proxy": "a.test"}, None),
        ("https://127.0.0.1", PROXY, {"HTTPS_PROXY": "http://b.test", "NO_PROXY": "*"}, PROXY),
    ],
)
def test_which_setting_names_the_proxy(server, proxy_url, environment, expected):
    assert proxy_for(URL(server), proxy_url, environment) == (expected and URL(expected))


@pytest.mark.parametrize("proxy", ["socks5://me:secret@b.test:1080", "http://me:secret@b.test:port", "http://"])
def test_a_proxy_that_cannot_be_used_is_refused_without_its_password(proxy):
    with pytest.raises(KubeconfigError, match="HTTPS_PROXY must be an http") as refusal:
        proxy_for(URL("https://a.test"), "", {"HTTPS_PROXY": proxy})
    assert "secret" not in str(refusal.value)
