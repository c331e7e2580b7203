import pytest
from dragoman.providers.core.errors import ApiError
from dragoman.providers.core.store import CallerStore, MemoryStore, RedisStore


def done(steps):
    result = None
    try:
        while True:
            result = steps.send(result).work()
    except StopIteration as stop:
        return stop.value


def fill(store, names, size=1000):
    for name in names:
        done(store.put("kind", str(name), bytes(size)))


def kept(store, names):
    return [value is not None for value in done(store.get("kind", [str(name) for name in names]))]


def test_the_least_recently_used_go_when_it_is_full():
    store = CallerStore(MemoryStore(size=5000), "")
    fill(store, "abc")
    kept(store, "a")
    fill(store, "d")
    assert kept(store, "abcd") == [True, False, True, True]


def test_entries_expire_unless_renewed(monkeypatch):
    store = CallerStore(MemoryStore(ttl=10), "")
    monkeypatch.setattr("time.monotonic", lambda: 100)
    fill(store, "ab")
    monkeypatch.setattr("time.monotonic", lambda: 105)
    assert done(store.renew("kind", ["b", "c"])) == [True, False]
    monkeypatch.setattr("time.monotonic", lambda: 111)
    assert kept(store, "ab") == [False, True]


def test_a_key_that_fills_the_store_loses_its_own_entries():
    shared = MemoryStore(size=14_000)
    alice, bob = CallerStore(shared, "alice"), CallerStore(shared, "bob")
    fill(bob, "a")
    fill(alice, range(100))
    fill(bob, "b")
    assert kept(bob, "ab") == [True, True]
    assert kept(alice, range(100)) == [False] * 92 + [True] * 8


def test_an_entry_that_fits_only_at_a_smaller_keys_cost_is_refused():
    shared = MemoryStore(size=10_000)
    alice, bob = CallerStore(shared, "alice"), CallerStore(shared, "bob")
    fill(bob, "ab")
    fill(alice, "a")
    with pytest.raises(ApiError, match="store_size"):
        fill(alice, "b", size=9000)
    assert kept(bob, "ab") + kept(alice, "ab") == [True, True, True, False]


@pytest.fixture
def redis(redis_server):
    client, url = redis_server
    return client, RedisStore(url, 10**8, 1000)


def test_a_full_redis_is_still_read(redis):
    client, shared = redis
    store = CallerStore(shared, "alice")
    fill(store, "a")
    client.config_set("maxmemory", 1)
    with pytest.raises(ApiError, match="refused"):
        fill(store, "b")
    assert kept(store, "ab") == done(store.renew("kind", ["a", "b"])) == [True, False]


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
def test_a_key_that_fills_redis_loses_its_own_entries(redis, policy):
    client, shared = redis
    client.config_set("maxmemory-policy", policy)
    client.config_set("maxmemory", 5_000_000)
    alice, bob = CallerStore(shared, "alice"), CallerStore(shared, "bob")
    fill(bob, range(10))
    fill(alice, range(200), size=50_000)
    fill(bob, range(10, 20))
    assert all(kept(bob, range(20)))
    assert kept(alice, [0, 199]) == [False, True]
