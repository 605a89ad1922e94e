from syftnode.protocol import errors


def test_a_peers_words_cannot_steer_a_terminal():
    error = errors.from_code("state", "\x1b[2J\u202eé\r\n\tnext")
    assert (type(error), str(error)) == (errors.StateError, "\\x1b[2J\\u202eé\\r\n\tnext")
