import json
import logging

import pytest

from syftnode.cli.logs import Formatter

TOKEN = "0123456789abcdef" * 4


@pytest.fixture
def logged(caplog):
    """The one event that was logged, as JSON has it and as text."""

    def both():
        (record,) = caplog.records
        return json.loads(Formatter(as_json=True).format(record)), Formatter(as_json=False).format(record)

    return both


def test_an_event_is_one_line_of_fields_and_a_users_text_stays_text(logged):
    logging.getLogger("syftnode.node").warning("%s filed it.", "a\nb\x1b[2J", extra={"request": "r1"})
    fields, text = logged()
    assert fields.pop("time").endswith("Z")
    assert fields == {
        "level": "warning",
        "source": "syftnode.node",
        "message": "a\nb\x1b[2J filed it.",
        "request": "r1",
    }
    assert text.endswith(r" warning a\nb\x1b[2J filed it. request=r1")


@pytest.mark.parametrize("text", [TOKEN, "ws://a/?token=guess&pin=1", "Authorization: Bearer guess"])
def test_no_token(logged, text):
    logging.getLogger("syftnode.node").error("It said %s", text, extra={"more": text})
    assert not any(secret in str(logged()) for secret in (TOKEN, "guess"))


@pytest.mark.parametrize(
    ("source", "message"), [("syftnode.node", "It failed."), ("asyncio", "In f(31.4159)\n31.4159")]
)
def test_an_exception_gives_its_place_and_no_value(logged, source, message):
    try:
        int("31.4159")
    except ValueError:
        logging.getLogger(source).exception(message)
    fields, text = logged()
    assert (fields["exception"], __file__ in fields["stack"][0]) == ("ValueError", True)
    assert "31.4159" not in f"{fields} {text}"
