"""Batching, and the deployment on a local Ray cluster."""

import json
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphshot
from graphshot import BadInputError
from graphshot._batching import Batcher, to_lists

PATIENCE_S = 120


def test_requests_fill_the_smallest_member_and_bad_data_fails_alone(lookup, monkeypatch):
    session = graphshot.compile(lookup, dims={"N": [1, 2, 4]}, device="cpu")
    batcher, sizes, run = Batcher(session), [], session.run
    monkeypatch.setattr(session, "run", lambda _, f: sizes.append(len(f["i"])) or run(None, f))

    def answers(*requests):
        return batcher.run([batcher.check({"i": indices}) for indices in requests])

    assert [own["y"].tolist() for own in answers([0], [1, 2], [2, 0])] == [[10], [20, 30], [30, 10]]
    assert sizes == [4, 2]
    good, bad = answers([1], [7])
    assert good["y"].tolist() == [20] and isinstance(bad, BadInputError)
    for feed in ({"i": [0] * 5}, {"i": []}, {"i": 0}, {"i": [0.5]}, {"j": [0]}, [0]):
        with pytest.raises(BadInputError, match="i"):
            batcher.check(feed)


def test_a_model_that_mixes_its_rows_into_one_is_refused(affine):
    with pytest.raises(BadInputError, match="batch first"):
        Batcher(graphshot.compile(affine, dims={"N": 2}, device="cpu"))


def test_any_result_can_be_sent_as_json():
    special = np.array([[0.5, np.nan], [np.inf, -np.inf]], np.float16)
    assert json.dumps(to_lists(special), allow_nan=False) == '[[0.5, "NaN"], ["inf", "-inf"]]'
    assert to_lists(np.array([[True]])) == [[True]] and to_lists(np.array([2**60])) == [2**60]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Its HTTP port. It keeps to the loopback address, and contacts nothing else."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # Without this file Ray asks cloud metadata servers where it is, even with statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    ray = pytest.importorskip("ray")
    from ray import serve

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    ray.init(address="local", num_cpus=4, include_dashboard=False, object_store_memory=100 << 20)
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    yield port
    serve.shutdown()
    ray.shutdown()


def post(port, body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}/", body.encode(), PATIENCE_S) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_no_request_is_lost_or_wrong_when_a_replica_dies(cluster, write):
    import ray
    from ray import serve

    from graphshot.serve import application

    path = write("graph g(x: f32[N, 2]) -> (y = 2 * x + 1) {}")
    handle = serve.run(application(path, replicas=2, device="cpu", dims={"N": [1, 4, 16]}))
    assert post(cluster, '{"x": [[1, 2]]}') == (200, {"y": [[3, 5]]})
    assert post(cluster, "{")[0] == 400
    status, refusal = post(cluster, '{"x": [[1]]}')
    assert status == 400 and "`x`" in refusal["error"]

    actors = ray.util.list_named_actors(all_namespaces=True)
    replicas = [actor for actor in actors if actor["name"].startswith("SERVE_REPLICA")]
    assert len(replicas) == 2

    def call(number):
        x = np.full((1 + number % 3, 2), number, np.float32)
        response = handle.remote({"x": x})
        if number == 200:
            ray.kill(ray.get_actor(**replicas[0]))
        try:
            y = response.result(timeout_s=PATIENCE_S)["y"]
        except ray.exceptions.RayActorError:
            return False
        np.testing.assert_array_equal(y, 2 * x + 1)
        return True

    with ThreadPoolExecutor(16) as pool:
        answered = list(pool.map(call, range(600)))
    assert all(answered[:100]) and all(answered[-100:])
    with pytest.raises(ValueError):
        ray.get_actor(**replicas[0])
