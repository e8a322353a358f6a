"""Stand-ins on loopback for what MinIO cannot play: S3's oddities, HTTPS, and AWS's identities."""

import datetime
import io
import json
import os
import re
import ssl
import subprocess
import urllib.parse
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq
from storage_tools import Server, etag_of, file_reply, whole

MODIFIED = ("Last-Modified", "Mon, 01 Jun 2026 10:00:00 GMT")


def parquet(ids, **options):
    pq.write_table(pa.table({"id": ids}), file := io.BytesIO(), **options)
    return file.getvalue()


def ids_in(table):
    return pa.table(table[:])["id"].to_pylist()


def refusal(status, code, headers=()):
    return whole(status, f"<Error><Code>{code}</Code></Error>".encode(), list(headers))


def signer(request):
    """The key and the region with which a request to AWS is signed."""
    found = re.search(r"Credential=(.*?)_*/\d+/(.*?)/", request.headers.get("Authorization", ""))
    return found.groups() if found else (None, None)


def first(count, fate, applies=lambda request: True):
    """A `rule` that gives `fate` to the first so many requests to which it `applies`."""
    fates = iter([fate] * count)
    return lambda request: next(fates, None) if applies(request) else None


def clear_environment(monkeypatch, home):
    """Leaves no setting of a cloud, and no way to its metadata service."""
    for name in list(os.environ):
        if re.match("AWS_|GOOGLE_|AZURE_|SSL_|.*_PROXY$", name, re.IGNORECASE):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def private_tls(folder):
    """The context of a server on 127.0.0.1, and the file of the authority that vouches for it."""

    def certify(name, *more):
        command = ["openssl", "req", "-x509", "-nodes", "-days", "1", "-subj", f"/CN={name}"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *more]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    certify("ca")
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    certify("server", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return context, str(folder / "ca.pem")


class FakeS3(Server):
    """Every bucket holds `objects`. Of a part it keeps only the size, in `parts`.

    A listing has `page_size` entries to a page. Without `has_tokens` it only says that it is cut,
    and without `has_offsets` it also ignores `start-after`.
    """

    def __init__(self, objects, tls=None):
        super().__init__(tls)
        self.objects, self.parts = dict(objects), {}
        self.page_size, self.has_tokens, self.has_offsets = 1000, True, True
        self.options = {"endpoint_url": self.url, "key": "made-up-id", "secret": "made-up-secret"}

    def signers(self):
        return {signer(request)[0] for request in self.requests}

    def answer(self, handler, body):
        url = urllib.parse.urlsplit(handler.path)
        key = urllib.parse.unquote(url.path[1:].partition("/")[2])
        query = dict(urllib.parse.parse_qsl(url.query, keep_blank_values=True))
        if handler.command not in ("GET", "HEAD"):
            return self.write(handler.command, key, query, body)
        if not key:
            return whole(200, self.page(query).encode())
        if key not in self.objects:
            return refusal(404, "NoSuchKey")
        return file_reply(handler, self.objects[key], [MODIFIED])

    def write(self, method, key, query, body):
        if "uploads" in query:
            return whole(200, b"<Result><UploadId>upload</UploadId></Result>")
        if "partNumber" in query:
            self.parts[int(query["partNumber"])] = len(body)
        elif method == "PUT":
            self.objects[key] = body
        return whole(200, b"<Result><ETag>tag</ETag></Result>", [("ETag", "tag")])

    def page(self, query):
        prefix, entries = query.get("prefix", ""), {}
        after = query.get("start-after", "") if self.has_offsets else ""
        for key, data in sorted(self.objects.items()):
            if not key.startswith(prefix) or key <= after:
                continue
            end = key.find("/", len(prefix)) + 1 if "delimiter" in query else 0
            name = escape(key[:end] or key, {"\r": "&#13;"})
            entries[name] = (
                f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"
                if end
                else f"<Contents><Key>{name}</Key><Size>{len(data)}</Size><ETag>{etag_of(data)}"
                "</ETag><LastModified>2026-06-01T10:00:00Z</LastModified></Contents>"
            )
        start = int(query.get("continuation-token", 0))
        end = start + self.page_size
        page = "".join(list(entries.values())[start:end])
        page += f"<IsTruncated>{str(end < len(entries)).lower()}</IsTruncated>"
        if end < len(entries) and self.has_tokens:
            page += f"<NextContinuationToken>{end}</NextContinuationToken>"
        return f"<ListBucketResult>{page}</ListBucketResult>"


class Identities(Server):
    """STS, SSO, a container's service and a machine's. A key's name tells who issued it, to whom.

    Keys last `seconds`, and their names end in `suffix`, padded to AWS's least length.
    """

    def __init__(self):
        super().__init__()
        self.seconds, self.suffix = 3600, ""

    def answer(self, handler, body):
        url = urllib.parse.urlsplit(handler.path)
        form = dict(urllib.parse.parse_qsl(f"{url.query}&{body.decode()}"))
        end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=self.seconds)

        def keys(name, token="Token"):
            secrets = {"SecretAccessKey": "hunter2-secret", token: "hunter2-token"}
            expiration = end.strftime("%Y-%m-%dT%H:%M:%SZ")
            return {
                "AccessKeyId": (name + self.suffix).ljust(16, "_"),
                **secrets,
                "Expiration": expiration,
            }

        if action := form.get("Action"):
            caller = form.get("WebIdentityToken") or signer(handler)[0]
            issued = keys(f"{form['RoleArn'].rpartition('/')[2]}_by_{caller}", "SessionToken")
            inner = "".join(f"<{name}>{value}</{name}>" for name, value in issued.items())
            result = f"<{action}Result><Credentials>{inner}</Credentials></{action}Result>"
            return whole(200, f"<{action}Response>{result}</{action}Response>".encode())
        if url.path == "/federation/credentials":
            name = f"{form['role_name']}_by_{handler.headers['x-amz-sso_bearer_token']}"
            issued = {k[0].lower() + k[1:]: v for k, v in keys(name, "SessionToken").items()}
            reply = {"roleCredentials": issued | {"expiration": int(end.timestamp() * 1000)}}
        elif url.path == "/token":
            reply = {"accessToken": "refreshed", "expiresIn": 3600, "tokenType": "Bearer"}
        elif url.path == "/container":
            reply = keys(f"container_by_{handler.headers['Authorization']}")
        elif url.path.endswith("/security-credentials/role"):
            reply = keys("machine") | {"Code": "Success"}
        else:
            return whole(200, b"role" if handler.command == "GET" else b"session")
        return whole(200, json.dumps(reply).encode())
