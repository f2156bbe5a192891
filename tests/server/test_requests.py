"""What the server answers, and to whom."""

import inspect
import json

import pytest

from sparkcf.live.recommender import Recommender
from tests.server.servers import echoing


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with echoing(tmp_path_factory.mktemp("server")) as running:
        yield running


def test_ids_keep_their_json_types_and_unknown_items_are_counted_by_request(server):
    ids = [1, "1", True, 2**63 - 1, "é😀"]
    counted = server.metric("unknown_items_total")
    for _ in range(3):
        status, answer = server.ask("/recommend", {"user": "007", "events": ids})
        assert status == 200
        assert json.dumps([row["item"] for row in answer.pop("items")]) == json.dumps(["007", *ids])
        assert answer == {"version": "one", "bundled": "2026-01-01T00:00:00+00:00", "unknown_items": 5}
    assert server.metric("unknown_items_total") == counted + 15


MALFORMED = [
    ("", 400, "not JSON"),
    ('{"user": ', 400, "not JSON"),
    (b'{"user": "\xff"}', 400, "UTF-8"),
    ("[1]", 400, "JSON object"),
    ('{"events": ' + "[" * 100_000, 400, "nested"),
    ('{"events": ' + "[" * 200 + "]" * 200 + "}", 422, "events is nested"),
    ('{"events": [{"item": 1, "rating": NaN}]}', 422, "events holds NaN"),
    ('{"user": 1e999}', 422, "user holds NaN"),
    ('{"user": "\\ud800"}', 422, "user holds text"),
    ({"topk": 3}, 422, '"topk". Did you mean "top_k"'),
    ({"self": 3}, 422, 'unknown field "self"'),
    ({"x" * 100_000: 3}, 422, "unknown field"),
    ({"top_k": "x" * 100_000}, 422, "top_k is"),
]


@pytest.mark.parametrize(("body", "status", "words"), MALFORMED, ids=range(len(MALFORMED)))
def test_a_malformed_request_gets_a_short_reason(server, body, status, words):
    answered, answer = server.ask("/recommend", body)
    assert answered == status
    assert words in answer["detail"] and len(answer["detail"]) < 500


def test_a_page_needs_its_item(server):
    assert server.ask("/similar", {"item": 3})[1]["items"] == [{"item": 3}]
    assert server.ask("/similar", {}) == (422, {"detail": "the field item is missing."})


def test_a_body_may_have_a_million_bytes_and_no_more(server):
    assert server.ask("/recommend", "{}".ljust(1_000_000))[0] == 200
    assert server.ask("/recommend", "{}".ljust(1_000_001))[0] == 413


@pytest.mark.parametrize(
    ("header", "beginning"),
    [(("Content-Length", "2000000"), b"{"), (("Transfer-Encoding", "chunked"), b"200000\r\n" + b" " * 1_100_000)],
    ids=["declared", "chunked"],
)
def test_a_large_body_is_refused_before_its_end(server, header, beginning):
    with server.connect() as connection:
        connection.putrequest("POST", "/recommend")
        connection.putheader(*header)
        connection.endheaders(beginning)
        assert connection.getresponse().status == 413


def test_without_a_token_only_loopbacks_names_are_answered(server):
    for host in ("localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]:8000"):
        assert server.ask("/recommend", {}, Host=host)[0] == 200
    for host in ("shop.example", "localhost.example", "127.0.0.1.example:80", "["):
        assert server.ask("/recommend", {}, Host=host)[0] == 403
        assert server.ask("/health", Host=host) == (200, {"status": "ok"})


def test_no_part_of_a_request_reaches_the_log_or_the_metrics(server):
    assert server.ask("/recommend?user=secret-user", {"user": "secret-user"})[0] == 500
    assert server.ask("/secret-user")[0] == 404
    assert "KeyError" in server.output
    assert "secret-user" not in server.output + server.ask("/metrics")[1]
    assert server.metric('requests_total{route="/recommend",status="500"}') == 1
    assert server.metric('request_seconds_count{route="other"}') == 1


def test_a_request_outlives_its_worker_but_is_not_repeated_for_ever(server):
    assert server.ask("/recommend", {"user": "kills one worker"})[0] == 200
    assert server.ask("/recommend", {"user": "kills every worker"})[0] == 503
    assert server.ask("/recommend", {})[0] == 200
    server.until(lambda: server.metric("restarts_total") == 4)


@pytest.mark.parametrize("method", ["recommend", "similar"])
def test_the_openapi_page_shows_the_recommenders_keywords(server, method):
    operation = server.ask("/openapi.json")[1]["paths"][f"/{method}"]["post"]
    shown = operation["requestBody"]["content"]["application/json"]["schema"]["properties"]
    assert ["self", *shown] == list(inspect.signature(getattr(Recommender, method)).parameters)
    assert "/openapi.json" in server.ask("/docs")[1]


def test_a_token_guards_all_but_a_bare_health_and_reaches_no_log(tmp_path):
    with echoing(tmp_path, token="open-sesame\n") as server:
        for path, body in {"/recommend": {}, "/similar": {"item": 1}, "/metrics": None, "/docs": None}.items():
            assert server.ask(path, body)[0] == 401
            for wrong in ("Bearer", "Bearer open", "Bearer open-sesame2", "Basic open-sesame", "Bearer é"):
                assert server.ask(path, body, Authorization=wrong)[0] == 401
            assert server.ask(path, body, Authorization="Bearer open-sesame", Host="shop.example")[0] == 200
        assert server.ask("/health") == (200, {"status": "ok"})
        assert server.ask("/health", Authorization="bearer open-sesame")[1]["version"] == "one"
    assert "sesame" not in server.output
