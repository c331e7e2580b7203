import email
import random

import httpx
import pytest
from dragoman.providers.core.errors import ApiError
from dragoman.providers.wire.forms import dump_form, load_form

FORM = "multipart/form-data; boundary=B"


def form(*parts, end=b"--B--\r\n"):
    return b"".join(b"--B\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % part for part in parts) + end


def as_a_server_reads(data, content_type):
    message = email.message_from_bytes(f"content-type: {content_type}\r\n\r\n".encode() + data)
    return [
        (part.get_param("name", header="content-disposition"), part.get_filename(), part.get_payload(decode=True))
        for part in message.get_payload()
    ]


def test_a_form_is_written_as_it_was_read():
    own_form, _ = dump_form({"model": "smuggled"})
    files = [("image[]", ("a; name=b.png", random.Random(1).randbytes(9000))), ("image[]", ("b.png", own_form))]
    fields = {"model": "m", "prompt": "Æ\r\n--", "include[]": ["a", "b"], "empty": ""}
    request = httpx.Request("POST", "http://host.invalid", data=fields, files=files)
    sent = request.read(), request.headers["content-type"]
    body = load_form(*sent)
    assert {name: body[name] for name in fields} == fields
    assert as_a_server_reads(*dump_form(body)) == as_a_server_reads(*sent)


def test_a_file_may_hold_what_is_nearly_a_boundary():
    data = b"a\r\n--B-b\r\n--B\rc\r\n--Bd"
    assert bytes(load_form(form((b'name="file"; filename="f"', data)), FORM)["file"].data) == data


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (form((b'name="model"', b"a"), (b"name=model", b"b")), "given once"),
        (form((b'name="model"; filename="m"', b"a")), "plain text"),
        (form((b'name="model"\r\nContent-Transfer-Encoding: base64', b"YQ==")), "plain text"),
        (form((b'name="model"; name="other"', b"a")), "exactly one name"),
        (form((b"name=\"other\"; name*=utf-8''model", b"a")), "exactly one name"),
        (form((b'name="model"\r\nContent-Disposition: form-data; name="other"', b"a")), "exactly one name"),
        (form((b'name="model"', b"a"), end=b""), "closing boundary"),
        (b"{}", "closing boundary"),
    ],
)
def test_a_form_that_servers_might_read_differently_is_refused(data, cause):
    with pytest.raises(ApiError, match=cause) as refusal:
        load_form(data, FORM)
    assert refusal.value.status == 400
