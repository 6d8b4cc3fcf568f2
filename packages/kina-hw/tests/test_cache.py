import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from kina_hw.cache import Cache, default_directory


def test_round_trip(tmp_path):
    cache = Cache(tmp_path / "new" / "folder")
    assert cache.get("a") is None
    cache.put("a", b"code")
    assert (cache.get("a"), cache.get("b")) == (b"code", None)


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-1], lambda old: old[:-1] + b"?"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path, damage):
    cache = Cache(tmp_path)
    cache.put("a", b"code")
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.get("a") is None
    cache.put("a", b"code")
    assert cache.get("a") == b"code"


def test_readers_see_whole_entries_while_others_write(tmp_path):
    cache, contents = Cache(tmp_path), [bytes([n]) * 200_000 for n in range(4)]

    def churn(content):
        for _ in range(20):
            cache.put("shared", content)
            assert cache.get("shared") in contents

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, contents))
    assert len(list(tmp_path.iterdir())) == 1


def test_the_least_recently_used_entry_goes_first(tmp_path):
    cache = Cache(tmp_path, capacity=2500)
    cache.put("a", bytes(1000))
    cache.put("b", bytes(1000))
    for entry in tmp_path.iterdir():
        os.utime(entry, (0, 0))
    cache.get("a")
    cache.put("c", bytes(1000))
    assert [key for key in "abc" if cache.get(key)] == ["a", "c"]


def test_an_unusable_folder_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file")
    cache.put("a", b"code")
    assert cache.get("a") is None


def test_the_folder_follows_the_environment(tmp_path, monkeypatch):
    monkeypatch.delenv("KINA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert default_directory() == tmp_path / "kina" / "objects"
    monkeypatch.setenv("KINA_CACHE_DIR", str(tmp_path / "other"))
    assert default_directory() == tmp_path / "other" / "objects"
