"""Who S3 is asked as, and in which region. boto3, given the same settings, must agree."""

import hashlib
import json
import pickle
import shlex
import sys
import time

import boto3
import pytest
from service_tools import (
    FakeS3,
    Identities,
    clear_environment,
    first,
    ids_in,
    parquet,
    refusal,
    signer,
)
from storage_tools import whole

import stridewise as sw

URL = "s3://b/rows/0.parquet"
ROLE = "role_arn = arn:aws:iam::123456789012:role/"
SSO = "sso_account_id = 123456789012\nsso_role_name = reader\n"
START = "sso_start_url = https://start.invalid\nsso_region = eu-west-1\n"
PROGRAM = """print('{"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "hunter2"}')"""
PROCESS = f"credential_process = {shlex.join([sys.executable, '-c', PROGRAM])}\n"
KEYS = {"AWS_ACCESS_KEY_ID": "environment", "AWS_SECRET_ACCESS_KEY": "hunter2"}
LAB = {"AWS_PROFILE": "lab"}


def keys(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = hunter2\n"


@pytest.fixture
def identities(s3_server, monkeypatch, tmp_path):
    """It needs `s3_server` only for its namespace, from which no default can reach a cloud."""
    clear_environment(monkeypatch, tmp_path)
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    with Identities() as server:
        for service in ["STS", "SSO", "SSO_OIDC"]:
            monkeypatch.setenv(f"AWS_ENDPOINT_URL_{service}", server.url)
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.url)
        yield server


@pytest.fixture
def s3(identities, monkeypatch):
    with FakeS3({"rows/0.parquet": parquet([1, 2])}) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.url)
        yield server


@pytest.fixture
def configure(identities, monkeypatch, tmp_path):
    """Writes the two files and sets variables. There are SSO logins, and a file with a token."""
    (cache := tmp_path / ".aws/sso/cache").mkdir(parents=True)
    future, past = "2099-01-01T00:00:00Z", "2020-01-01T00:00:00Z"
    refresh = {"refreshToken": "r", "clientId": "c", "clientSecret": "hunter2"}
    for name, login in {
        "https://start.invalid": {"expiresAt": future},
        "fresh": {"expiresAt": future},
        "stale": {"expiresAt": past, "registrationExpiresAt": future, **refresh},
        "over": {"expiresAt": past},
    }.items():
        path = cache / f"{hashlib.sha1(name.encode()).hexdigest()}.json"
        path.write_text(json.dumps({"accessToken": "login", **login}))
    (tmp_path / "token").write_text("pod")

    def configure(config="", credentials="", **variables):
        def fill(text):
            return text.replace("HOME", str(tmp_path)).replace("SERVER", identities.url)

        (tmp_path / ".aws/config").write_text(fill(config))
        (tmp_path / ".aws/credentials").write_text(credentials)
        for name, value in variables.items():
            monkeypatch.setenv(name, fill(value))

    return configure


def session(name):
    return f"[profile lab]\nsso_session = {name}\n{SSO}[sso-session {name}]\n{START}"


CONTAINER = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": "SERVER/container"}
WEB_IDENTITY = {"AWS_WEB_IDENTITY_TOKEN_FILE": "HOME/token", "AWS_ROLE_ARN": ROLE[11:] + "web"}
# The key that must sign, the config file, the credentials file and the variables.
SETTINGS = [
    ("machine", "", "", {}),
    ("machine", "[profile lab]\nmax_attempts = 3\n", "", LAB),
    ("environment", "", f"[lab]\n{keys('lab')}", LAB | KEYS),
    ("usual", "", f"[default]\n{keys('usual')}", {}),
    ("lab", "", f"[default]\n{keys('usual')}[lab]\n{keys('lab')}", LAB),
    ("lab", f"[profile lab]\n{keys('lab')}", "", {"AWS_DEFAULT_PROFILE": "lab"}),
    ("process", f"[profile lab]\n{PROCESS}{keys('lab')}", "", LAB),
    ("lab", f"[profile lab]\n{PROCESS}", f"[lab]\n{keys('lab')}", LAB),
    ("aa_by_lab", f"[profile lab]\n{ROLE}aa\nsource_profile = lab\n", f"[lab]\n{keys('lab')}", LAB),
    (
        "aa_by_bb_by_process",
        f"[profile lab]\n{ROLE}aa\nsource_profile = b\n[profile c]\n{PROCESS}",
        f"[b]\n{ROLE}bb\nsource_profile = c\n",
        LAB,
    ),
    ("aa_by_machine", f"[default]\n{ROLE}aa\ncredential_source = Ec2InstanceMetadata\n", "", {}),
    ("aa_by_pod", f"[default]\n{ROLE}aa\nweb_identity_token_file = HOME/token\n", "", {}),
    ("web_by_pod", "", f"[default]\n{keys('usual')}", WEB_IDENTITY),
    ("reader_by_login", f"[profile lab]\n{SSO}{START}", "", LAB),
    ("reader_by_login", session("fresh"), "", LAB),
    ("reader_by_refreshed", session("stale"), "", LAB),
    ("container_by_word", "", "", CONTAINER | {"AWS_CONTAINER_AUTHORIZATION_TOKEN": "word"}),
    (
        "container_by_pod",
        "",
        "",
        CONTAINER | {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "HOME/token"},
    ),
]


@pytest.mark.parametrize(
    ("expected", "config", "credentials", "variables"), SETTINGS, ids=[s[0] for s in SETTINGS]
)
def test_the_identity_is_the_one_that_boto3_finds(
    s3, configure, monkeypatch, tmp_path, expected, config, credentials, variables
):
    configure(config, credentials, AWS_DEFAULT_REGION="eu-west-1", **variables)
    assert ids_in(sw.read_table(URL)) == [1, 2]
    assert s3.signers() == {expected}
    # botocore finds this folder when it is imported, and checks lengths that only AWS's values have.
    cache = str(tmp_path / ".aws/sso/cache")
    monkeypatch.setattr("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", cache)
    monkeypatch.setattr("botocore.tokens.SSOTokenProvider._SSO_TOKEN_CACHE_DIR", cache)
    monkeypatch.setattr("botocore.validate.range_check", lambda *_: None)
    assert boto3.Session().get_credentials().access_key.rstrip("_") == expected


def test_the_option_profile_overrides_the_keys_of_the_environment(s3, configure):
    configure("", f"[lab]\n{keys('lab')}", **KEYS)
    sw.read_table(URL, storage_options={"profile": "lab"})
    assert s3.signers() == {"lab"}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("", "has whole credentials for a profile .lab"),
        ("[profile lab]\naws_access_key_id = lab\n", "has whole credentials"),
        (
            "[profile lab]\ncredential_process = false hunter2\n",
            "credential_process failed",
        ),
        ("[profile lab]\ncredential_process = echo hunter2\n", "not JSON"),
        (f"[profile lab]\n{ROLE}aa\nsource_profile = lab\n", "circle"),
        (f"[profile lab]\n{ROLE}aa\nmfa_serial = 1\n", "export-credentials --profile lab"),
        (session("over"), "aws sso login --profile lab"),
    ],
    ids=["absent", "half", "failing", "garbled", "circle", "MFA", "logged out"],
)
def test_a_profile_that_fails_does_not_give_way_to_the_machine(
    s3, identities, configure, config, words
):
    configure(config, **LAB)
    with pytest.raises(PermissionError, match=words) as raised:
        sw.read_table(URL)
    assert "hunter2" not in str(raised.value)
    assert s3.requests == identities.requests == []


@pytest.mark.parametrize("status", [400, 403, 404])
@pytest.mark.parametrize("variables", [CONTAINER, WEB_IDENTITY], ids=["container", "STS"])
def test_a_service_that_refuses_is_not_quoted(s3, identities, configure, variables, status):
    configure(**variables)
    identities.rule = lambda request: whole(status, b"<Error><Message>hunter2</Message></Error>")
    with pytest.raises(PermissionError, match=f"getting credentials.*{status}") as raised:
        sw.read_table(URL)
    assert "hunter2" not in str(raised.value) and s3.requests == []


@pytest.mark.parametrize("variables", [{}, CONTAINER, WEB_IDENTITY, LAB])
@pytest.mark.parametrize("fate", [503, "hang up"])
def test_a_service_that_falters_is_asked_again(s3, identities, configure, variables, fate):
    configure(session("fresh"), **variables)
    identities.rule = first(2, fate)
    assert ids_in(sw.read_table(URL)) == [1, 2]


def test_the_machine_is_not_asked_when_that_is_off(s3, identities, configure):
    configure(AWS_EC2_METADATA_DISABLED="True")
    with pytest.raises(PermissionError, match="no credentials were found"):
        sw.read_table(URL)
    assert identities.requests == []
    assert len(sw.read_table(URL, storage_options={"anon": True})) == 2


def test_credentials_are_kept_until_they_near_their_end(s3, identities):
    table = sw.open_table(URL)
    identities.reset_counts()
    assert ids_in(table) == [1, 2] and identities.requests == []


def test_credentials_are_renewed_when_they_end(s3, identities):
    identities.seconds = 1
    table = sw.open_table(URL)
    identities.suffix = "_again"
    time.sleep(1)
    s3.reset_counts()
    assert ids_in(table) == [1, 2] and s3.signers() == {"machine_again"}


@pytest.mark.parametrize("fate", [(400, "ExpiredToken"), (403, "InvalidAccessKeyId")])
def test_a_refused_key_is_replaced_from_its_file_or_raises(s3, configure, fate):
    configure(credentials=f"[default]\n{keys('old')}")
    table = sw.open_table(URL)
    s3.rule = lambda request: refusal(*fate) if signer(request)[0] == "old" else None
    for use in [lambda: table[:], lambda: sw.load(URL), lambda: sw.save("s3://b/a.npy", [1])]:
        with pytest.raises(PermissionError, match=r"HTTP 40[03]"):
            use()
    configure(credentials=f"[default]\n{keys('new')}")
    assert ids_in(table) == [1, 2]


def test_a_pickle_holds_the_name_of_a_profile_and_none_of_its_keys(s3, configure):
    configure(credentials=f"[lab]\n{keys('lab')}")
    saved = pickle.dumps(sw.open_table(URL, storage_options={"profile": "lab"}))
    assert b"hunter2" not in saved
    assert ids_in(pickle.loads(saved)) == [1, 2] and s3.signers() == {"lab"}


@pytest.mark.parametrize(
    ("variables", "options", "expected"),
    [
        ({}, {}, "profile-1"),
        ({"AWS_DEFAULT_REGION": "default-1"}, {}, "default-1"),
        ({"AWS_DEFAULT_REGION": "default-1", "AWS_REGION": "own-1"}, {}, "own-1"),
        ({"AWS_REGION": "own-1"}, {"region": "option-1"}, "option-1"),
    ],
)
def test_the_nearest_setting_names_the_region(s3, configure, variables, options, expected):
    configure("[default]\nregion = profile-1\n", **KEYS, **variables)
    sw.read_table(URL, storage_options=options)
    assert {signer(request)[1] for request in s3.requests} == {expected}


@pytest.mark.parametrize(
    "lines", ["endpoint_url = {}\n", "services = own\n[services own]\ns3 =\n  endpoint_url = {}\n"]
)
def test_a_profile_names_the_endpoint(s3, configure, monkeypatch, lines):
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3")
    configure(f"[default]\n{lines.format(s3.url)}", **KEYS)
    assert boto3.Session().client("s3").meta.endpoint_url == s3.url
    assert ids_in(sw.read_table(URL)) == [1, 2]
