"""Four-letter words, as monitoring tools parse them."""

import re

import pytest

from harness import Kind, ops

# Of a standalone server. ZooKeeper's others are about its own queues, its caches and the JVM.
MEANINGFUL = """avg_latency min_latency max_latency packets_received packets_sent
    num_alive_connections outstanding_requests last_client_response_size min_client_response_size
    max_client_response_size znode_count watch_count ephemerals_count approximate_data_size
    global_sessions local_sessions uptime open_file_descriptor_count max_file_descriptor_count
    connection_drop_probability outstanding_tls_handshake auth_failed_count
    non_mtls_local_conn_count non_mtls_remote_conn_count proposal_count commit_count looking_count
    diff_count snap_count revalidate_count connection_request_count connection_drop_count
    connection_revalidate_count connection_rejected sessionless_connections_expired
    stale_sessions_expired stale_requests stale_requests_dropped stale_replies throttled_ops
    large_requests_rejected bytes_received_count response_bytes watch_bytes digest_mismatches_count
    unrecoverable_error_count unsuccessful_handshake snapshot_error_count restore_error_count
    snapshot_rate_limited_count restore_rate_limited_count fsynctime snapshottime dbinittime
    election_time follower_sync_time unavailable_time leader_unavailable_time
    node_created_watch_count node_deleted_watch_count node_changed_watch_count
    node_children_watch_count sync_processor_batch_size startup_txns_loaded startup_txns_load_time
    startup_snap_load_time readlatency updatelatency propagation_latency proposal_latency
    quorum_ack_latency commit_propagation_latency"""


def with_some_state(server):
    client = server.wait_until_serving().connect()
    client.all_ok(
        [
            ops.create("/a", b"12345"),
            ops.create("/a/e", flags=ops.EPHEMERAL),
            ops.get_data("/a", watch=True),
            ops.get_children("/a", watch=True),
        ]
    )
    return server


@pytest.fixture(scope="module")
def pair(module_lab):
    """ZooKeeper and the product, in the same state."""
    servers = [module_lab.server(Kind.ZOOKEEPER).launch(), module_lab.server().launch()]
    return [with_some_state(server) for server in servers]


@pytest.mark.parametrize("word", ["ruok", "isro", "wchs", "gtmk", "hash"])
def test_the_answer_is_zookeepers(pair, word):
    expected, actual = (server.word(word) for server in pair)
    assert actual == expected


@pytest.mark.parametrize("word", ["srvr", "stat", "cons", "dirs", "wchc", "wchp"])
def test_the_answer_has_zookeepers_shape(pair, word):
    def shape(server):
        text = re.sub(r"(?m)^(Zookeeper version: 3\.9\.5)\b.*", r"\1", server.word(word))
        lines = re.sub(r"0x[0-9a-f]+|\d+(\.\d+)?", "N", text).split("\n")
        return {line for line in lines if line.startswith(" /")}, [
            line for line in lines if not line.startswith(" /")
        ]

    expected, actual = map(shape, pair)
    assert actual == expected


def test_srvr_counts_as_zookeeper_does(pair):
    expected, actual = (server.srvr() for server in pair)
    for key in ("Zxid", "Mode", "Node count"):
        assert actual[key] == expected[key]


def test_mntr_has_the_main_keys_and_counts_as_zookeeper_does(pair):
    expected, actual = (server.mntr() for server in pair)
    same = "server_state znode_count watch_count ephemerals_count approximate_data_size"
    for key in [*same.split(), "global_sessions"]:
        assert actual[f"zk_{key}"] == expected[f"zk_{key}"], key
    numeric = """avg_latency min_latency max_latency packets_received packets_sent uptime
        num_alive_connections outstanding_requests open_file_descriptor_count"""
    assert all(float(actual[f"zk_{key}"]) >= 0 for key in numeric.split())
    assert all(re.fullmatch(r"zk_\S+\t.+", line) for line in pair[1].word("mntr").splitlines())


def test_mntr_has_zookeepers_keys_in_zookeepers_types(pair):
    expected, actual = (server.mntr() for server in pair)
    assert [*actual][:2] == [*expected][:2]
    assert {*actual} - {*expected} == set()
    assert {key for key in actual if ("." in actual[key]) != ("." in expected[key])} == set()
    absent = {
        re.sub(r"zk_((avg|min|max|cnt|sum|p\d+)_)?", "", key) for key in {*expected} - {*actual}
    }
    assert absent & set(MEANINGFUL.split()) == set()
    assert set(MEANINGFUL.split()) <= {re.sub("zk_(cnt_)?", "", key) for key in actual}


def test_mntr_measures_namespaces_quotas_and_watches_as_zookeeper_does(lab):
    def figures(server):
        client = server.wait_until_serving().connect()
        quota = "/zookeeper/quota/app"
        client.all_ok(
            [
                *map(ops.create, ["/app", "/app/1", quota]),
                ops.create(f"{quota}/zookeeper_limits", b"count=3,bytes=900"),
                ops.create(f"{quota}/zookeeper_stats", b"count=0,bytes=0"),
            ]
        )
        for request in [
            ops.get_children("/app", watch=True),
            ops.exists("/app/0", watch=True),
            ops.create("/app/0", b"12345"),
            ops.get_data("/app/0", watch=True),
            ops.set_data("/app/0", b"123"),
            ops.get_children("/app"),
        ]:
            client.call(request)
        chosen = r"app_|_watch_count|cnt_readlatency|connection_request|znode_count"
        return {key: value for key, value in server.mntr().items() if re.search(chosen, key)}

    servers = [lab.server(Kind.ZOOKEEPER).launch(), lab.server().launch()]
    expected, actual = map(figures, servers)
    assert actual == expected


def test_dump_has_zookeepers_shape(pair):
    def shape(server):
        text = re.sub(r"\w{3} \w{3} \d\d [\d:]{8} \w+ \d{4}", "DATE", server.word("dump"))
        text = re.sub(r"0x[0-9a-f]+|\d+", "N", text)
        # ZooKeeper keeps its empty sets, and the order of connections means nothing.
        return list(dict.fromkeys(text.splitlines()))

    expected, actual = map(shape, pair)
    assert actual == expected


def test_conf_is_zookeepers(pair):
    def settings(server):
        text = server.word("conf").replace(str(server.home), "").replace(str(server.port), "PORT")
        return re.sub(r"Size=\d+", "Size=N", text)

    expected, actual = map(settings, pair)
    assert actual == expected


def test_envi_has_zookeepers_keys_and_version(pair):
    expected, actual = (re.sub("=.*", "", server.word("envi")) for server in pair)
    assert actual == expected
    assert pair[1].word("envi").startswith("Environment:\nzookeeper.version=3.9.5")


@pytest.mark.own_behaviour
def test_the_version_names_ringkeeper(pair):
    assert re.match(r"3\.9\.5\b.*ringkeeper.\d+\.\d+", pair[1].srvr()["Zookeeper version"])


@pytest.mark.own_behaviour
def test_a_trailing_newline_does_not_cost_the_answer(pair):
    assert {pair[1].word("ruok\n") for _ in range(50)} == {"imok"}


def test_stmk_sets_the_mask(pair):
    for server in pair:
        for mask in (-7, 306):
            with server.dial() as caller:
                caller.write(b"stmk" + mask.to_bytes(8, signed=True))
                assert caller.read_to_end().decode() == server.word("gtmk") == str(mask)


def test_srst_and_crst_reset_the_counts(pair):
    for server in pair:
        assert server.word("crst") == "Connection stats reset.\n"
        assert "recved=0,sent=0,sid=" in server.word("cons")
        assert server.word("srst") == "Server stats reset.\n"
        assert server.mntr()["zk_cnt_updatelatency"] == server.mntr()["zk_cnt_fsynctime"] == "0"


def test_an_unknown_word_gets_nothing(pair):
    assert pair[1].word("what") == ""


@pytest.mark.parametrize(("whitelist", "allowed"), [(None, []), ("ruok, mntr", ["ruok", "mntr"])])
def test_only_srvr_and_whitelisted_words_are_answered(lab, whitelist, allowed):
    server = lab.server(config={"4lw.commands.whitelist": whitelist}).start()
    for word in ("srvr", "ruok", "mntr", "stat", "conf", "envi", "wchp", "stmk"):
        refusal = f"{word} is not executed because it is not in the whitelist.\n"
        assert (server.word(word) != refusal) == (word in ["srvr", *allowed])
