"""No old value lasts, and no herd gets through, while Redis is away, full, or back with old data."""

import time
import tracemalloc

import pytest
from redis import RedisError
from rig import PATIENCE, Loader, Server, begin, hold, results, until


def test_a_write_shows_everywhere_after_redis_paused_during_it(redis: Server) -> None:
    writer = redis.cache()
    reader = redis.cache()
    assert writer.get("top", lambda: "old") == reader.get("top", lambda: "old")
    # Unlike a stopped process, this drops the commands of clients that give up.
    redis.client.client_pause(700)
    writer.invalidate("top")
    assert reader.get("top", lambda: "new") == writer.get("top", lambda: "new") == "new"


def test_a_write_in_a_long_outage_raises_and_is_sent_afterwards(redis: Server) -> None:
    writer = redis.cache()
    writer.get("top", lambda: "old")
    redis.client.client_pause(60_000, all=False)
    with pytest.raises(RedisError):
        writer.invalidate("top")
    assert writer.get("top", lambda: "new") == "new"
    redis.client.client_unpause()
    assert writer.get("top", lambda: "new") == "new"
    reader = redis.cache()
    until(lambda: reader.get("top", lambda: "new") == "new")


def test_an_outage_does_not_bring_back_a_value_that_was_invalidated_before_it(redis: Server) -> None:
    reader = redis.cache()
    reader.get("top", lambda: "old")
    redis.cache().invalidate("top")
    redis.kill()
    assert reader.get("top", lambda: "new") == "new"


def test_a_process_loads_once_in_an_outage_and_then_hears_of_writes_again(redis: Server) -> None:
    cache = redis.cache()
    loader = Loader("old", takes=0.3)
    with redis.paused():
        assert results([begin(cache.get, "top", loader) for _ in range(20)]) == ["old"] * 20
        assert cache.get("top", loader) == "old"
    assert len(loader.calls) == 1
    redis.cache().invalidate("top")
    until(lambda: cache.get("top", lambda: "new") == "new")


def test_a_write_in_an_outage_overtakes_the_load_of_its_own_process(redis: Server) -> None:
    cache = redis.cache()
    redis.kill()
    overtaken, first = hold(cache, "top", "old")
    with pytest.raises(RedisError):
        cache.invalidate("top")
    second = begin(cache.get, "top", lambda: "new")
    overtaken.finish.set()
    assert results([first, second]) == ["old", "new"]
    assert cache.get("top", str) == "new"


def test_waiters_in_an_outage_do_not_each_repeat_a_load_that_fails(redis: Server) -> None:
    cache = redis.cache()
    redis.kill()
    failing = Loader(OSError(), takes=0.7)
    reads = [begin(cache.get, "top", failing) for _ in range(12)]
    assert all(read.exception(PATIENCE) for read in reads)
    assert len(failing.calls) <= 4


def test_copies_are_bounded_in_bytes(redis: Server) -> None:
    cache = redis.cache()
    redis.kill()
    tracemalloc.start()
    for key in range(100):
        cache.get(str(key), lambda: "x" * 1_000_000)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 50_000_000


def test_a_full_redis_still_shows_writes_and_shares_loads_and_keeps_no_more(redis: Server) -> None:
    caches = [redis.cache() for _ in range(3)]
    assert [cache.get("top", lambda: "old") for cache in caches] == ["old"] * 3
    redis.fill_up()
    caches[0].invalidate("top")
    loader = Loader("new", takes=0.5)
    assert results([begin(cache.get, "top", loader) for cache in caches * 4]) == ["new"] * 12
    assert len(loader.calls) == 1
    until(lambda: redis.client.dbsize() == 0)


def test_a_snapshot_does_not_bring_back_a_value_or_the_right_to_store_one(redis: Server) -> None:
    cache = redis.cache()
    cache.get("top", lambda: "old")
    overtaken, read = hold(cache, "price", "old")
    redis.client.save()
    cache.invalidate("top")
    cache.invalidate("price")
    redis.kill()
    redis.start()
    time.sleep(0.2)
    overtaken.finish.set()
    read.result(PATIENCE)
    assert [redis.cache().get(key, lambda: "new") for key in ("top", "price")] == ["new", "new"]


def test_a_user_who_may_not_ask_for_info_still_has_a_cache(redis: Server) -> None:
    redis.client.acl_setuser("default", enabled=True, commands=["-info"])
    assert [redis.cache().get("top", Loader(value)) for value in (1, 2)] == [1, 1]
