"""A million records with known totals come out exact, whatever happens on the way."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import confluent_kafka
import pytest
from confluent_kafka.admin import NewPartitions

pytestmark = [pytest.mark.server, pytest.mark.xdist_group("kafka")]

MILLION = 1_000_000


def assert_exact(feed, site, cli, rejected=0):
    """A last run reads what is left, and `show` agrees with it."""
    feed.assert_counted(cli(*feed.command, "--state", site.state, "--until-end").json, rejected)
    feed.assert_counted(cli("show", site.state, "--json").json, rejected)


def catch_up(worker, feed, site):
    worker.until(lambda: site.stored() >= feed.total, "it caught up")


@pytest.mark.parametrize("options", [[], ["--group", "killed"]], ids=["alone", "in a group"])
def test_repeated_kill_9(feed, site, cli, options):
    with ThreadPoolExecutor(1) as sender:
        for _ in range(5):
            feed.send(MILLION // 10)
            before, worker = site.stored(), site.start(feed, *options)
            worker.until(lambda before=before: site.stored() > before, "a checkpoint")
            # More arrives as it dies, so that it has read past its last checkpoint.
            sending, before = sender.submit(feed.send, MILLION // 10), site.stored()
            worker.until(lambda s=sending, b=before: s.done() or site.stored() > b, "another")
            worker.kill()
            sending.result()
    assert_exact(feed, site, cli)


def test_a_second_worker_joins_and_leaves(feed, site, cli, wait):
    feed.send(MILLION // 4)
    first = site.start(feed, "--group", "pair")
    first.until(site.stored, "a checkpoint")
    second = site.start(feed, "--group", "pair")
    feed.send(MILLION // 4)
    second.until(lambda: feed.shares("pair") == [2, 2], "the partitions were split")
    feed.send(MILLION // 4)
    catch_up(second, feed, site)
    feed.assert_counted(cli("show", site.state, "--json").json)
    with ThreadPoolExecutor(1) as sender:
        sender.submit(feed.send, MILLION // 4)
        second.stop()
    catch_up(first, feed, site)
    wait(lambda: feed.committed("pair") == MILLION, "the offsets to be committed")
    feed.assert_counted(first.stop())


def test_a_worker_paused_past_its_group_timeout(feed, site):
    feed.send(MILLION // 4)
    sleeper, other = (site.start(feed, "--group", "paused") for _ in range(2))
    other.until(lambda: feed.shares("paused") == [2, 2], "the partitions were split")
    catch_up(other, feed, site)
    with ThreadPoolExecutor(1) as sender:
        sending = sender.submit(feed.send, MILLION // 4)
        other.until(lambda: sending.done() or site.stored() > MILLION // 4)
        sleeper.process.send_signal(signal.SIGSTOP)
    other.until(lambda: feed.shares("paused") == [4], "it took over")
    feed.send(MILLION // 4)
    catch_up(other, feed, site)
    sleeper.process.send_signal(signal.SIGCONT)
    feed.send(MILLION // 4)
    sleeper.says("went on without this worker")
    sleeper.until(lambda: feed.shares("paused") == [2, 2], "it rejoined")
    catch_up(sleeper, feed, site)
    other.stop()
    feed.assert_counted(sleeper.stop())


def test_workers_that_stop_at_the_end_finish_a_dead_ones_share(feed, site):
    feed.send(MILLION)
    # A member of the group that never reads, and then goes.
    idler = confluent_kafka.Consumer(
        feed.broker.client(group_id="ends", auto_offset_reset="latest", enable_auto_commit=False)
    )
    idler.subscribe([feed.topic])
    worker = site.start(feed, "--group", "ends", "--until-end")
    worker.until(lambda: idler.poll(0) or feed.shares("ends") == [2, 2], "a split")
    worker.until(lambda: idler.poll(0) or feed.committed("ends") >= MILLION // 3, "its half")
    idler.close()
    feed.assert_counted(worker.result())
    assert feed.committed("ends") == MILLION


def test_a_broker_restart(broker, feed, site, cli, wait):
    feed.send(MILLION // 2)
    worker = site.start(feed, "--group", "restart")
    worker.until(site.stored, "a checkpoint")
    broker.stop("--keep")
    try:
        worker.says("does not answer")
    finally:
        broker.start()
    feed.send(MILLION // 2)
    catch_up(worker, feed, site)
    wait(lambda: feed.committed("restart") == MILLION, "the offsets to be committed")
    feed.assert_counted(worker.stop())
    assert "answers again" in worker.err
    feed.send(10)
    assert_exact(feed, site, cli)  # from offsets of an earlier leader's epoch


def test_aborted_and_open_transactions(feed, site, cli):
    writers = [feed.new_producer(transactional_id=f"{feed.topic}.{i}") for i in range(2)]
    for writer in writers:
        writer.init_transactions()
    for round_ in range(10):
        kept, aborted = writers if round_ % 2 else writers[::-1]
        kept.begin_transaction()
        aborted.begin_transaction()
        for _ in range(2):
            feed.send(MILLION // 20, kept)
            feed.send(5000, aborted, counted=False)
        kept.commit_transaction()
        aborted.abort_transaction()
    feed.await_markers()
    assert_exact(feed, site, cli)  # each partition ends with aborted messages and two markers
    writers[0].begin_transaction()
    feed.send(100, writers[0], counted=False)
    assert_exact(feed, site, cli)
    writers[0].abort_transaction()
    feed.send(100)
    feed.await_markers()
    assert_exact(feed, site, cli)


def test_a_compacted_topic(new_feed, site, cli, wait):
    feed = new_feed(1, cleanup_policy="compact", segment_ms="100", min_cleanable_dirty_ratio="0")
    # Every third key, and a long run of them, is written twice; only the later value stays.
    stale = [key for key in range(MILLION) if key % 3 == 0 or key < 20_000]
    for key in stale[:100_000]:
        feed.producer.produce(feed.topic, b'{"sensor":"stale","value":1}', b"%d" % key)
    for key, (sensor, value) in enumerate(feed.readings(MILLION)):
        text = b'{"sensor":"s%d","value":%d}' % (sensor, value)
        feed.producer.produce(feed.topic, text, b"%d" % key)
        feed.expected[f"s{sensor}"].append(value)
        if key < 300_000 and key % 7 == 0:  # and these leave gaps inside batches
            feed.producer.produce(feed.topic, b'{"sensor":"stale","value":1}', b"%d" % (key + 1))
    feed.producer.flush()

    def compacted():
        key = b"roll %d" % feed.total  # the newest segment is never compacted
        feed.send_raw(b'{"sensor":"s0","value":0}', key=key)
        feed.expected["s0"].append(0)
        found = cli(*feed.command, "--until-end").json["models"]
        return all(model["key"]["sensor"] != "stale" for model in found)

    wait(compacted, "compaction")
    assert_exact(feed, site, cli)


@pytest.mark.parametrize("options", [[], ["--group", "grown"]], ids=["alone", "in a group"])
def test_added_partitions(broker, new_feed, site, options):
    feed = new_feed(2)
    feed.send(MILLION // 2)
    worker = site.start(feed, *options)
    worker.until(site.stored, "a checkpoint")
    broker.admin.create_partitions([NewPartitions(feed.topic, 5)])[feed.topic].result()
    feed.await_partitions(5)
    feed.send(MILLION // 2)
    catch_up(worker, feed, site)
    feed.assert_counted(worker.stop())


def test_broken_empty_and_pretty_printed_messages_and_tombstones(feed, site, cli):
    good = b'{"sensor":"s0","value":1}'
    bad = [None, b"", good + good, b" \n", good + b"\n" + good, good[:9], good[9:], b"\xff\0"]
    bad += [b"[1]", b'{"sensor":"s0","value":"warm"}', b'{"value":1}']
    for round_ in range(10):
        feed.send(MILLION // 10 - 1)
        pretty = json.dumps({"sensor": "s0", "value": round_}, indent=2).encode()
        feed.send_raw(*bad, pretty, partition=round_ % 4)
        feed.expected["s0"].append(round_)
        if round_ == 4:
            assert_exact(feed, site, cli, rejected=5 * len(bad))
    assert_exact(feed, site, cli, rejected=10 * len(bad))
    files = (site.state / "rejects").iterdir()
    rejects = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert len({reject["position"] for reject in rejects}) == len(rejects) == 10 * len(bad)
    assert sum(reject["reason"] == "a tombstone" for reject in rejects) == 10
