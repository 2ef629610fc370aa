import threading
from concurrent.futures import ThreadPoolExecutor

from fdjax.stages.sharing import in_turn, share_out
from fdjax.storage.cache import JsonCache


def test_workers_split_the_jobs_and_each_waits_for_all(tmp_path):
    cache, both_at_work, made = JsonCache(tmp_path), threading.Barrier(2, timeout=60), []

    def work(key):
        if key not in cache:
            both_at_work.wait()
            made.append(key)
            cache.put(key, 1)

    def worker(_):
        share_out(cache, {key: key for key in ("aa", "bb", "cc", "dd")}, work, "Working")
        return sorted(made)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(worker, range(2))) == [["aa", "bb", "cc", "dd"]] * 2


def test_one_worker_makes_an_entry_while_the_other_waits_for_it(tmp_path):
    cache = JsonCache(tmp_path)

    def second():
        with in_turn(cache, "key") as absent:
            return absent, cache.get("key")

    with ThreadPoolExecutor(1) as pool:
        with in_turn(cache, "key") as absent:
            waiting = pool.submit(second)
            cache.put("key", 7)
        assert (absent, waiting.result()) == (True, (False, 7))
