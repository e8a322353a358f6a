"""What real buckets and web servers do that a plain one does not, and which options reach them."""

import numpy as np
import pyarrow as pa
import pytest
from service_tools import (
    MODIFIED,
    FakeS3,
    clear_environment,
    ids_in,
    parquet,
    private_tls,
    refusal,
    signer,
)
from storage_tools import Handler, Server, WebServer, file_reply, whole

import stridewise as sw

ROWS = parquet([1, 2])
MIB = 1 << 20


@pytest.fixture(autouse=True)
def _environment(monkeypatch, tmp_path):
    clear_environment(monkeypatch, tmp_path)


@pytest.fixture
def s3():
    with FakeS3({"rows/0.parquet": ROWS}) as server:
        yield server


@pytest.fixture
def address(web):
    (web.folder / "a.parquet").write_bytes(ROWS)
    return f"{web.url}/a.parquet"


def read(s3, path, **options):
    return ids_in(sw.read_table(f"s3://b/{path}", storage_options=s3.options | options))


@pytest.mark.parametrize("path", ["rows", "rows/0.parquet"])
@pytest.mark.parametrize("status", [301, 307, 400])
def test_a_bucket_is_followed_to_its_region_once(s3, status, path):
    moved = refusal(status, "Moved", [("x-amz-bucket-region", "eu-west-1")])
    s3.rule = lambda request: None if signer(request)[1] == "eu-west-1" else moved
    assert read(s3, path, max_retries=0) == [1, 2]
    s3.reset_counts()
    assert read(s3, path, max_retries=0) == [1, 2]
    assert {signer(request)[1] for request in s3.requests} == {"eu-west-1"}


def test_an_endpoint_that_cannot_serve_the_region_is_explained(s3):
    s3.rule = lambda request: refusal(301, "Moved", [("x-amz-bucket-region", "eu-west-1")])
    with pytest.raises(OSError, match="another region, eu-west-1.*endpoint_url"):
        read(s3, "rows")


@pytest.mark.parametrize("path", ["rows", "rows/*.parquet", "**/*.parquet"])
def test_odd_keys_that_are_not_chosen_do_no_harm(s3, path):
    for odd in ["/log.txt", "./log.txt", "../log.txt", "Icon\r", "a\r/b", "logs//a", " a & b "]:
        s3.objects[f"rows/{odd}"] = b"x"
    assert read(s3, path) == [1, 2]


@pytest.mark.parametrize("key", ["rows/\r.parquet", "rows/a//1.parquet", "rows//1.parquet"])
def test_an_odd_key_that_is_chosen_is_not_left_out_unsaid(s3, key):
    s3.objects[key] = ROWS
    with pytest.raises(ValueError, match="rename the object"):
        read(s3, "rows/**/*.parquet")


@pytest.mark.parametrize("ending", ["", "/", "_$folder$"])
def test_an_object_that_stands_for_a_folder_is_no_file(s3, ending):
    s3.objects = {f"{folder}{ending}": b"" for folder in ["top", "top/cat", "top/cat/old"]}
    s3.objects |= {"top/cat/old/1.jpg": b"x", "top/cat/empty": b""}
    files = sw.open_files("s3://b/top", storage_options=s3.options)
    assert pa.table(files[:])["path"].to_pylist() == ["cat/empty", "cat/old/1.jpg"]


@pytest.mark.parametrize("has_tokens", [True, False], ids=["tokens", "offsets"])
def test_a_listing_is_followed_to_its_end(s3, has_tokens):
    s3.objects = {f"rows/{number}.parquet": parquet([number]) for number in range(5)}
    s3.page_size, s3.has_tokens = 2, has_tokens
    assert read(s3, "rows") == [0, 1, 2, 3, 4]


def test_a_listing_that_cannot_be_followed_raises(s3):
    s3.objects = {f"rows/{number}.parquet": ROWS for number in range(3)}
    s3.page_size, s3.has_tokens, s3.has_offsets = 2, False, False
    with pytest.raises(OSError, match="cuts its listing short.*list of the files"):
        read(s3, "rows")


def test_azures_listing_is_read(s3):
    def blob(name, size, kind):
        about = f"<Content-Length>{size}</Content-Length><ResourceType>{kind}</ResourceType>"
        return f"<Blob><Name>{name}</Name><Properties><Etag>0x1</Etag>{about}</Properties></Blob>"

    pages = [
        f"<Blobs>{blob('a/1', 3, 'file')}{blob('a/b', 0, 'directory')}</Blobs><NextMarker>m</NextMarker>",
        f"<Blobs>{blob('a/2', 5, 'file')}</Blobs><NextMarker />",
    ]

    def rule(request):
        if "comp=list" in request.path and "prefix=a%2Fb" in request.path:
            return whole(200, b"<EnumerationResults><Blobs /></EnumerationResults>")
        page = f"<EnumerationResults>{pages['marker=m' in request.path]}</EnumerationResults>"
        return whole(200, page.encode()) if "comp=list" in request.path else 404

    s3.rule = rule
    options = {"account_name": "madeup", "endpoint": s3.url, "anon": True}
    assert len(sw.open_files("az://box/a", storage_options=options)) == 2


@pytest.mark.parametrize("folder", ["run[1]", "search?page=1", "a*"])
@pytest.mark.parametrize("rest", ["", "/*.parquet", "/0.parquet"])
def test_a_folder_that_exists_is_neither_a_glob_nor_a_query(s3, folder, rest):
    s3.objects = {f"{name}/0.parquet": parquet([0]) for name in ["run1", "search", "ab"]}
    s3.objects[f"{folder}/0.parquet"] = ROWS
    assert read(s3, folder + rest) == [1, 2]


def test_a_file_url_has_one_meaning(tmp_path):
    for name, ids in [("a%20b", [1]), ("a b", [2]), ("a#?", [3])]:
        (tmp_path / name).write_bytes(parquet(ids))
    for name, ids in [("a%2520b", [1]), ("a%20b", [2]), ("a b", [2]), ("a#?", [3])]:
        assert ids_in(sw.read_table(f"file://{tmp_path}/{name}")) == ids
    with pytest.raises(ValueError, match="third slash"):
        sw.read_table("file://folder/a")


def test_parts_have_the_size_that_is_asked_for(s3):
    options = s3.options | {"part_bytes": 5 * MIB}
    sw.save("s3://b/a.npy", np.zeros(11 * MIB, "int8"), storage_options=options)
    assert s3.parts == {1: 5 * MIB, 2: 5 * MIB, 3: MIB + 128}


@pytest.mark.large
def test_the_parts_of_a_large_upload_are_equal_as_r2_wants(s3):
    zeros = np.broadcast_to(np.zeros(MIB, "int8"), (8200, MIB))
    sw.save("s3://b/a.npy", zeros, storage_options=s3.options | {"unsigned_payload": True})
    assert {size for _, size in sorted(s3.parts.items())[:-1]} == {8 * MIB}


def test_a_public_google_bucket_needs_no_credentials_that_can_be_read(s3, tmp_path, monkeypatch):
    (tmp_path / "own.json").write_text('{"type": "external_account"}')
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "own.json"))
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT", str(tmp_path / "absent.json"))
    table = sw.read_table("gs://b/rows", storage_options={"base_url": s3.url, "anon": True})
    assert ids_in(table) == [1, 2]


@pytest.mark.parametrize(
    ("url", "options", "words"),
    [
        ("s3://b/a", {"token": "hunter2"}, "needs key and secret"),
        ("s3://b/a", {"key": "k", "secret": "hunter2", "profile": "p"}, "key and a profile"),
        ("s3://b/a", {"role_arn": "r"}, "put it in an AWS profile"),
        ("s3://b/a", {"key": "hunter2"}, "needs its secret"),
        ("s3://b/a", {"anon": True, "sas_key": "hunter2"}, "sas_key does nothing for s3://"),
        ("s3://b/a", {"anon": True, "retry_seconds": "nan"}, "retry_seconds must be"),
        ("s3://b/a", {"anon": True, "ca_bundle": "/dev/null"}, "no certificate"),
        ("gs://b/a", {"anon": True, "token": "hunter2"}, "token does nothing for gs://"),
        ("gs://b/a", {"service_account": '{"private_key": "hunter2"}'}, "bad storage options"),
        ("http://HOST/a", {"secret": "hunter2"}, "call it aws_secret_access_key"),
        ("http://HOST/a", {"anon": True, "token": "hunter2"}, "no token is sent"),
        ("http://me:hunter2@HOST/a", {"token": "hunter2"}, "has a login"),
    ],
)
def test_options_that_would_do_nothing_are_refused(s3, url, options, words):
    endpoints = {"aws_endpoint": s3.url, "google_base_url": s3.url} if "HOST" not in url else {}
    with pytest.raises(ValueError, match=words) as raised:
        sw.load(
            url.replace("HOST", s3.url.removeprefix("http://")), storage_options=options | endpoints
        )
    assert "hunter2" not in str(raised.value) and s3.requests == []


def test_a_web_server_gets_its_token_and_the_one_it_redirects_to_does_not(web, address):
    with Server() as front:
        front.rule = lambda request: whole(302, b"", [("Location", address)])
        table = sw.read_table(f"{front.url}/a.parquet", storage_options={"token": "abc"})
    assert ids_in(table) == [1, 2]
    assert {request.headers["Authorization"] for request in front.requests} == {"Bearer abc"}
    assert {request.headers["Authorization"] for request in web.requests} == {None}


@pytest.mark.parametrize(("own", "sent"), [({}, None), ({"http_token": "abc"}, "Bearer abc")])
def test_a_web_server_never_gets_the_token_of_a_bucket(s3, web, address, own, sent):
    options = s3.options | {"token": "hunter2"} | own
    table = sw.read_table([address, "s3://b/rows/0.parquet"], storage_options=options)
    assert ids_in(table) == [1, 2, 1, 2]
    assert {request.headers["Authorization"] for request in web.requests} == {sent}


@pytest.mark.parametrize(
    "header",
    [
        ("Content-Disposition", 'inline; filename="größe"'),
        ("ETag", '"größe"'),
        ("Last-Modified", "yesterday"),
    ],
)
def test_a_header_that_cannot_be_read_is_passed_over(web, address, header):
    web.rule = lambda request: whole(200, ROWS, [header])
    assert ids_in(sw.read_table(address)) == [1, 2]


@pytest.mark.parametrize("date", ["Mon Jun  1 10:00:00 2026", "Monday, 01-Jun-26 10:00:00 GMT"])
def test_an_old_form_of_date_is_a_version_too(web, address, date):
    def serve(header):
        web.answer = lambda handler, body: file_reply(handler, rows, [header], has_etag=False)

    rows = parquet(range(100_000))
    serve(("Last-Modified", date))
    tables = [sw.open_table(address), sw.open_table(address)]
    serve(MODIFIED)
    assert ids_in(tables[0]) == list(range(100_000))
    serve(("Last-Modified", date.replace("10:", "11:")))
    with pytest.raises(OSError, match="changed since"):
        ids_in(tables[1])


class Chunked(Handler):
    def reply(self, status, headers, length, read, fate):
        self.send_response_only(status)
        for name, value in [*headers, ("Transfer-Encoding", "chunked")]:
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            while piece := read(100):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
                if fate == "cut":
                    self.close_connection = True
                    return
            self.wfile.write(b"0\r\n\r\n")


@pytest.mark.parametrize("has_ranges", [True, False], ids=["ranges", "no ranges"])
def test_replies_of_unstated_length_are_read_though_some_are_cut(web, address, has_ranges):
    web.RequestHandlerClass, web.has_ranges = Chunked, has_ranges
    web.be_flaky([None, "cut", "cut"] if has_ranges else [None, None, None, "cut", "cut"])
    assert ids_in(sw.read_table(address)) == [1, 2]


@pytest.mark.parametrize("place", ["AWS_CA_BUNDLE", "SSL_CERT_FILE", "option", "profile"])
def test_a_private_authority_is_trusted_once_it_is_named(tmp_path, monkeypatch, place):
    context, authority = private_tls(tmp_path)
    with FakeS3({"0.parquet": ROWS}, context) as s3:
        with pytest.raises(OSError, match="not trusted.*SSL_CERT_FILE.*AWS_CA_BUNDLE"):
            read(s3, "0.parquet")
        if place == "option":
            s3.options["ca_bundle"] = authority
        elif place == "profile":
            (tmp_path / ".aws").mkdir()
            (tmp_path / ".aws/config").write_text(f"[default]\nca_bundle = {authority}\n")
        else:
            monkeypatch.setenv(place, authority)
        assert read(s3, "0.parquet") == [1, 2]
        sw.save("s3://b/a.npy", np.zeros(MIB, "int8"), storage_options=s3.options)


def test_plain_http_leads_on_to_https_and_needs_no_root_certificates(
    web, address, tmp_path, monkeypatch
):
    context, authority = private_tls(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", "/dev/null")
    assert ids_in(sw.read_table(address)) == [1, 2]
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    with WebServer(web.folder, context) as secure:
        web.rule = lambda request: whole(301, b"", [("Location", secure.url + request.path)])
        assert ids_in(sw.read_table(address)) == [1, 2]
