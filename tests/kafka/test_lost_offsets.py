"""Messages that are gone before they were read stop the run."""

import signal

import pytest
from confluent_kafka import TopicPartition

import streamfit as sf

pytestmark = [pytest.mark.server, pytest.mark.xdist_group("kafka")]


def expire(feed, count):
    """Send readings and move the log's start past them, as retention does."""
    feed.send(count, counted=False)
    everything = TopicPartition(feed.topic, 0, -1)
    [deleted] = feed.broker.admin.delete_records([everything]).values()
    deleted.result()


@pytest.mark.parametrize("read_before", [100, 0])
def test_retention_has_passed_the_stored_offset(new_feed, cli, read_before):
    feed = new_feed(1)
    command = [*feed.command, "--until-end", "--state", "state"]
    feed.send(read_before)
    assert cli(*command).json["records"] == read_before
    expire(feed, 50)
    feed.send(7)
    stopped = cli(*command)
    assert stopped.status == 1
    assert f"{feed.topic}/0 has a gap: offsets {read_before} to {read_before + 49}" in stopped.err
    assert cli("show", "state", "--json").json["records"] == read_before
    feed.assert_counted(cli(*command, "--accept-gaps").json)
    feed.assert_counted(cli(*command).json)
    assert sf.load("state").spans[0].details["gaps"] == [[read_before, read_before + 50]]


def test_a_new_state_starts_at_the_oldest_message_kept(new_feed, cli):
    feed = new_feed(1)
    expire(feed, 50)
    feed.send(7)
    feed.assert_counted(cli(*feed.command, "--until-end").json)


def test_retention_overtakes_a_running_worker(new_feed, site):
    feed = new_feed(1)
    feed.send(100)
    worker = site.start(feed)
    worker.until(lambda: site.stored() == 100)
    worker.process.send_signal(signal.SIGSTOP)
    expire(feed, 50_000)  # more than the fetch that it had begun can bring
    worker.process.send_signal(signal.SIGCONT)
    err = worker.failure()
    assert f"has a gap: offsets {site.stored()} to 50099" in err


def recreate(feed):
    feed.delete()
    feed.create(feed.partitions)


def test_a_recreated_topic(feed, cli):
    command = [*feed.command, "--until-end", "--state", "state"]
    feed.send(100)
    cli(*command)
    recreate(feed)
    feed.send(500)  # so that the stored offsets exist again
    stopped = cli(*command)
    assert stopped.status == 1
    assert f"{feed.topic}/0 is not the partition that this state read up to offset" in stopped.err
    feed.assert_counted(cli(*command, "--accept-gaps").json)
    feed.assert_counted(cli(*command).json)


def test_a_topic_recreated_under_a_running_worker(feed, site):
    feed.send(100)
    worker = site.start(feed)
    worker.until(lambda: site.stored() == 100)
    worker.process.send_signal(signal.SIGSTOP)
    recreate(feed)
    feed.send(500)
    worker.process.send_signal(signal.SIGCONT)
    assert "deleted and recreated" in worker.failure()
    assert site.stored() == 100


def test_a_topic_deleted_under_a_running_worker(feed, site):
    feed.send(100)
    worker = site.start(feed, "--group", "deleted")
    worker.until(lambda: site.stored() == 100)
    feed.delete()
    assert f"the topic {feed.topic} was deleted" in worker.failure()
    assert not feed.partitions_listed()  # asking for it did not make it again
