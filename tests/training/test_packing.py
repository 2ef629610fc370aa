import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdjax.storage.threads import mapped, read_ahead
from fdjax.training.inference import packed


@given(st.lists(st.lists(st.integers(0, 9), max_size=3), max_size=8), st.integers(3, 7), st.booleans())
def test_each_job_gets_its_own_results_from_the_fewest_batches(lengths, size, mix):
    random, batches = np.random.default_rng(0), []
    jobs = [[random.random((length, 2)) for length in chunks] for chunks in lengths]

    def launch(batch):
        batches.append(len(batch))
        return {"sum": batch.sum(axis=1)}

    results = list(packed(launch, size, enumerate(jobs), mix))
    assert [tag for tag, _ in results] == list(range(len(jobs)))
    for chunks, (_, result) in zip(jobs, results, strict=True):
        assert list(result["sum"] if result else ()) == [row.sum() for chunk in chunks for row in chunk]
    runs = [length for chunks in lengths for length in chunks]
    assert batches == [size] * sum(-(-length // size) for length in ([sum(runs)] if mix else runs))


def test_jobs_without_examples_do_not_pile_up_behind_a_short_batch():
    jobs = iter([(0, [np.ones(1)]), *((tag, []) for tag in range(1, 1000))])
    assert next(packed(lambda batch: batch, 4, jobs, mix=True))[0] == 0
    assert len(list(jobs)) > 900


def test_mapping_keeps_the_order_and_takes_few_inputs_ahead():
    inputs = iter(range(100))
    results = mapped(lambda number: 2 * number, inputs, 3)
    assert (next(results), next(inputs)) == (0, 4)
    assert list(results) == [2 * number for number in range(1, 100) if number != 4]


def test_reading_ahead_is_bounded_passes_errors_on_and_leaves_no_thread():
    made, before = [], set(threading.enumerate())

    def source(tag):
        for number in range(1000):
            made.append(tag)
            if (tag, number) == (1, 2):
                raise ValueError("broken")
            yield number

    pairs = read_ahead(((tag, source(tag)) for tag in range(100)), threads=2, depth=3)
    assert list(next(pairs)[1]) == list(range(1000))
    items = next(pairs)[1]
    assert (next(items), next(items)) == (0, 1)
    with pytest.raises(ValueError, match="broken"):
        next(items)
    pairs.close()
    assert max(made) == 3
    assert made.count(2) <= 5
    assert set(threading.enumerate()) <= before
