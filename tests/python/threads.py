"""Checks that results do not depend on the number of threads."""

import sorus


def assert_same_at_any_thread_count(compute):
    """`compute()` gives a list of tensors, which must have the same bits with 1, 2 and 5 threads."""
    previous, results = sorus.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            sorus.set_num_threads(threads)
            results.append([tensor.detach().numpy().tobytes() for tensor in compute()])
    finally:
        sorus.set_num_threads(previous)
    assert results[0] == results[1] == results[2]
