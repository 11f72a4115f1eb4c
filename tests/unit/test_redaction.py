"""Which names and which parts of a text are secrets."""

import base64
import json
import random
import string

import pytest

from preflight.redaction import hide, hide_secrets_in, holds_secret, is_secret, may_hold_secrets, secret_values

SECRETS = ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "WANDB_API_KEY", "PGPASSWORD", "NCCL_NET_AUTH", "MYSQL_PWD", "api_key"]
SETTINGS = [
    *("NCCL_IB_PKEY", "NCCL_SOCKET_IFNAME", "SSH_AUTH_SOCK", "FI_PROVIDER", "PWD", "TOKENIZER_DIR", "HF_TOKEN_PATH"),
    *("TOKENIZERS_PARALLELISM", "MAX_TOKENS", "TIKTOKEN_CACHE_DIR", "eos_token_id", "SSH_KEY_FILE", "store_key"),
]


@pytest.mark.parametrize("name", SECRETS)
def test_the_value_of_a_secret_is_hidden(name):
    assert is_secret(name)
    assert hide_secrets_in(f"+ export {name}='a b' PATH=/bin") == f"+ export {name}=<hidden> PATH=/bin"


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_is_no_secret(name):
    assert not holds_secret(name, "/data/models")
    assert secret_values([(name, "/data/models")]) == []


@pytest.mark.parametrize(
    "template",
    [
        "https_proxy=http://ann:{}@proxy.test:3128",
        "cannot reach redis://:{}@cache.test/0, giving up",
        "'postgresql+psycopg://ann@example.test:{}@db.test/x'",
        "HTTP_PROXY=ann:{}@proxy.test",
        "git+https://{}@git.test/repo",
        "https://store.test/a?sig={}&b=1",
        "jdbc:mysql://db.test/x?user=ann&password={}",
        "+ export 'HF_TOKEN={}' A=1",
        "ARGS=--hf-token={} --steps 3",
        "train.py --api-key {} --steps 3",
        "Authorization: Bearer {}",
    ],
)
def test_a_secret_is_hidden_and_the_text_around_it_stays(template):
    text = template.format("s3cr3t-value-of-some-length")
    assert hide_secrets_in(text) == template.format("<hidden>")
    assert may_hold_secrets(json.dumps(text).encode(), [])


def test_a_secret_in_a_printed_dictionary_is_hidden():
    assert hide_secrets_in("{'HF_TOKEN': 'a b', 'RANK': '0'}") == "{'HF_TOKEN': <hidden>, 'RANK': '0'}"


@pytest.mark.parametrize(
    "text",
    [
        "tcp://n1:29500 refused ann@n1",
        "ssh://ann@n1:2222",
        "http://registry.test:8080/@scope/name",
        "docker://ubuntu:22.04@sha256:0123",
        "Permission denied (publickey,password). The password has expired.",
        "store->get('0') with key=0 failed, max_tokens=4096",
    ],
)
def test_text_with_no_secret_stays(text):
    assert hide_secrets_in(text) == text


def test_a_password_of_any_characters_is_hidden_in_a_url_and_then_alone():
    chance = random.Random(1)
    for _ in range(300):
        password = "p" + "".join(chance.choices(string.ascii_letters + "@:/#?%!$&'=+", k=12))
        url = f"{chance.choice(['http', 'socks5h', 's3'])}://ann:{password}@host.test:81/a"
        assert hide_secrets_in(url).endswith("://ann:<hidden>@host.test:81/a")
        assert holds_secret("NCCL_PLUGIN_URL", url)
        assert hide(f"refused {password}", secret_values([("INDEX", url)])) == "refused <hidden>"


FORMS = [
    "Command '['upload', '--token', '{}']' returned non-zero exit status 1.",
    'args=["train.py","--api-key","{}","--steps","3"]',
    r'{{"cmd": "[\"--hf_token\", \"{}\"]"}}',
    "ValueError: bad settings: WANDB_API_KEY: {}",
    "api_key: {}",
    "  password:   {}",
    "password:{}",
    "x-api-key: {}, accept: */*",
    "hub_token: '{}'",
    "aws_secret_access_key = {}",
    'api_key = "{}"',
    '{{"apiKey":"{}","n":1}}',
    "{{'accessToken': '{}'}}",
    "Namespace(hf_token='{}', steps=3)",
    "headers=[(b'x-api-key', b'{}')]",
    "Illegal header value b'Bearer {}'",
    "{{'authorization': 'token {}'}}",
    "https://ann:{}@host.test/a",
    "https://host.test/a?access_token={}",
    "['get', 'https://host.test/a?token=abc', 'password: {}']",
    "curl -s -u ann:{} https://host.test",
    "sshpass -p {} ssh n1",
]
ORDINARY = [
    *("tokenizer: gpt2", "max_tokens: 512", "eos_token: </s>", "use_auth_token: True", "hub_token=None"),
    *("{'mean_token_accuracy': 0.71, 'num_tokens': 4096}", "next_token: 50256", "--token-dropout 0.1"),
    *("NoCredentialsError: Unable to locate credentials", "ann@n1's password: Permission denied"),
    *("/run/secrets/token: Is a directory", "secret-1: NCCL WARN", "Bearer token is missing", "Basic Configuration"),
    *("['--use-auth-token', '--steps', '3']", "set one of ['HF_TOKEN', 'HUB_TOKEN']", "token = tokens[0]"),
    *("hf_hub_download failed", "sk-gpu-node-0001-rack-a", "task-scheduler-0123456789abcdef0123", "key: rank0"),
    *("FI_CXI_PROV_KEY_CACHE=1", "FI_MR_KEY=basic", "OFI_NCCL_MR_KEY_SIZE=4", "NCCL_IB_PKEY=0x8001"),
]


def random_text(chance, length, alphabet=string.ascii_letters + string.digits):
    return "".join(chance.choices(alphabet, k=length))


def shaped_tokens(chance):
    yield from (start + random_text(chance, 34) for start in ("hf_", "sk-", "sk-proj-", "ghp_", "glpat-", "nvapi-"))
    yield "AKIA" + random_text(chance, 16, string.ascii_uppercase + string.digits)
    yield "eyJ" + ".".join(random_text(chance, 30) for _ in range(3))


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_stays(text):
    assert hide_secrets_in(text) == text


def test_no_form_leaks_among_ordinary_lines_and_hiding_twice_changes_nothing():
    chance = random.Random(2)
    for form in FORMS * 20:
        secret = random_text(chance, chance.randint(8, 60)) + "7"
        before, after = chance.sample(ORDINARY, 2)
        shown = hide_secrets_in(f"{before}\n{form.format(secret)}\n{after}")
        assert secret[-8:] not in shown
        assert shown.startswith(before) and shown.endswith(after)
        assert hide_secrets_in(shown) == shown


def test_a_token_of_a_known_shape_needs_no_name():
    chance = random.Random(3)
    for _ in range(30):
        login = base64.b64encode(f"ann:{random_text(chance, chance.randint(4, 30))}".encode()).decode()
        assert hide_secrets_in(f"sent Basic {login} twice") == "sent Basic <hidden> twice"
        for token in shaped_tokens(chance):
            assert hide_secrets_in(f"KeyError('{token}') at 3") == "KeyError('<hidden>') at 3"


@pytest.mark.parametrize(
    "piece", ["token:", "token='", "'--token', '", "eyJaaaaaaaa-", "sk-", "://a:", "Bearer ", "a", " ", "token:,", "\\"]
)
def test_a_long_hostile_line_ends(piece):
    """A pattern that takes quadratic time would need hours for this."""
    assert hide_secrets_in(piece * (200_000 // len(piece)) + "\n\nend").endswith("end")
