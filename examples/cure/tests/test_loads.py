"""Who loads, and who waits, while Redis is well."""

import gc
import multiprocessing
import os
import threading
import time
from typing import Any

import gevent
import pytest
from herd_cache import HerdCache
from rig import PATIENCE, Loader, Server, begin, hold, results, until


@pytest.mark.parametrize("value", [None, False, "", {"é": [0]}])
def test_a_herd_makes_one_load_whatever_the_value(redis: Server, value: Any) -> None:
    loader = Loader(value, takes=0.3)
    caches = [redis.cache() for _ in range(3)]
    assert results([begin(cache.get, "top", loader) for cache in caches * 10]) == [value] * 30
    assert len(loader.calls) == 1


def test_a_load_that_outlasts_its_lease_is_not_repeated(redis: Server) -> None:
    loader = Loader(1, takes=2.5)
    assert results([begin(redis.cache().get, "top", loader) for _ in range(3)]) == [1] * 3
    assert len(loader.calls) == 1


def test_a_reader_of_many_expired_keys_runs_every_load_itself(redis: Server) -> None:
    cache = redis.cache(fresh_for=0.1)
    threads = []
    for _ in range(2):
        for key in range(300):
            cache.get(str(key), lambda: threads.append(threading.get_ident()))
        time.sleep(0.2)
    assert threads == [threading.get_ident()] * 600


def test_an_expired_value_is_served_during_its_refresh_until_it_is_too_old(redis: Server) -> None:
    cache = redis.cache(fresh_for=0.1)
    cache.get("top", lambda: "old")
    time.sleep(0.2)
    loader, refresh = hold(cache, "top", "new")
    assert cache.get("top", loader) == "old"
    strict = begin(redis.cache(fresh_for=0.1, stale_for=0).get, "top", loader)
    loader.finish.set()
    assert results([refresh, strict]) == ["new", "new"]


def test_an_expired_value_is_served_while_refreshes_fail_and_those_are_spaced(redis: Server) -> None:
    cache = redis.cache(fresh_for=0.1)
    cache.get("top", lambda: "old")
    time.sleep(0.2)
    failing = Loader(OSError())
    began = time.monotonic()
    assert [cache.get("top", failing) for _ in range(50)] == ["old"] * 50
    assert 1 <= len(failing.calls) <= 1 + time.monotonic() - began


@pytest.mark.parametrize("writer_is_loading", [True, False])
def test_a_read_after_a_write_does_not_join_the_load_it_overtook(
    redis: Server, writer_is_loading: bool
) -> None:
    cache = redis.cache()
    overtaken, first = hold(cache, "top", "old")
    (cache if writer_is_loading else redis.cache()).invalidate("top")
    assert results([begin(cache.get, "top", lambda: "new")]) == ["new"]
    overtaken.finish.set()
    assert results([first]) == ["old"]
    assert cache.get("top", lambda: "again") == "new"


def test_an_overtaken_load_is_not_stored_in_place_of_a_later_one(redis: Server) -> None:
    cache = redis.cache()
    overtaken, first = hold(cache, "top", "old")
    cache.invalidate("top")
    later, second = hold(redis.cache(), "top", "new")
    overtaken.finish.set()
    first.result(PATIENCE)
    third = begin(cache.get, "top", later)
    later.finish.set()
    assert results([second, third]) == ["new", "new"]


def test_readers_share_loads_that_writes_keep_from_being_stored(redis: Server) -> None:
    cache = redis.cache()
    loads = Loader(1, takes=0.4)

    def overtaken() -> Any:
        value = loads()
        cache.invalidate("top")
        return value

    assert results([begin(cache.get, "top", overtaken) for _ in range(20)]) == [1] * 20
    assert len(loads.calls) <= 6


@pytest.mark.parametrize("same_process", [True, False])
def test_a_hung_load_is_replaced(redis: Server, same_process: bool) -> None:
    cache = redis.cache(longest_load=1)
    hung, first = hold(cache, "top", "old")
    other = cache if same_process else redis.cache()
    time.sleep(1)
    assert results([begin(other.get, "top", lambda: "new")]) == ["new"]
    hung.finish.set()
    first.result(PATIENCE)
    assert cache.get("top", lambda: "again") == "new"


def test_a_load_that_is_always_too_slow_is_still_cached(redis: Server) -> None:
    cache = redis.cache(longest_load=0.1)
    slow, first = hold(cache, "top", "first")
    successor, _ = hold(redis.cache(), "top", "second")
    slow.finish.set()
    first.result(PATIENCE)
    assert results([begin(cache.get, "top", successor)]) == ["first"]


@pytest.mark.parametrize("processes", [1, 12])
def test_waiters_do_not_each_repeat_a_load_that_fails(redis: Server, processes: int) -> None:
    failing = Loader(OSError(), takes=0.7)
    caches = [redis.cache() for _ in range(processes)] * (12 // processes)
    reads = [begin(cache.get, "top", failing) for cache in caches]
    assert all(read.exception(PATIENCE) for read in reads)
    assert len(failing.calls) <= 4
    assert caches[0].get("top", lambda: "mended") == "mended"


@pytest.mark.parametrize(
    "error", [OSError(), gevent.Timeout(), SystemExit()], ids=lambda it: type(it).__name__
)
def test_a_failure_reaches_its_caller_and_one_waiter_takes_over(redis: Server, error: BaseException) -> None:
    cache = redis.cache()
    failing, first = hold(cache, "top", error)
    sound = Loader(1)
    waiters = [begin(cache.get, "top", sound) for _ in range(5)]
    time.sleep(0.2)
    failing.finish.set()
    assert first.exception(PATIENCE) is error
    assert results(waiters) == [1] * 5
    assert len(sound.calls) == 1


def test_a_result_that_is_not_json_leaves_no_lease(redis: Server) -> None:
    with pytest.raises(TypeError):
        redis.cache().get("top", object)
    assert redis.client.keys("*lease*") == []


def test_a_loader_may_read_other_keys_but_not_its_own(redis: Server) -> None:
    cache = redis.cache()
    assert cache.get("page", lambda: [cache.get("price", lambda: 1)]) == [1]
    circle = begin(cache.get, "a", lambda: cache.get("b", lambda: cache.get("a", int)))
    assert isinstance(circle.exception(PATIENCE), RecursionError)


def test_two_applications_share_no_key(redis: Server) -> None:
    assert [redis.cache(prefix=name).get("top", name.upper) for name in ("shop", "blog")] == ["SHOP", "BLOG"]
    with pytest.raises(TypeError):
        HerdCache(redis.url, 60)  # type: ignore[call-arg]
    with pytest.raises(ValueError):
        redis.cache(prefix="")


def test_a_fork_inherits_no_load_and_renews_its_own(redis: Server) -> None:
    cache = redis.cache()
    loader, _ = hold(cache, "top", "parent's")

    def child() -> None:
        redis.client.set("forked", 1)
        assert cache.get("top", str) == "parent's"
        cache.get("slow", Loader("child's", takes=2.5))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    until(lambda: redis.client.get("forked"))
    time.sleep(0.5)
    loader.finish.set()
    until(lambda: redis.client.keys("*slow*"))
    assert cache.get("slow", str) == "child's"
    process.join(PATIENCE)
    assert process.exitcode == 0


def test_a_cache_that_is_dropped_leaves_no_thread(redis: Server) -> None:
    before = len(os.listdir("/proc/self/task"))
    for _ in range(50):
        redis.cache().get("top", int)
    gc.collect()
    until(lambda: len(os.listdir("/proc/self/task")) <= before)
