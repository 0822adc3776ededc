"""Checks that results do not depend on the number of threads."""

import sorus


def assert_same_at_any_thread_count(compute, counts=(1, 2, 5)):
    """`compute()` gives a list of tensors, which must have the same bits with each count of threads."""
    previous, results = sorus.get_num_threads(), []
    try:
        for threads in counts:
            sorus.set_num_threads(threads)
            results.append([tensor.detach().numpy().tobytes() for tensor in compute()])
    finally:
        sorus.set_num_threads(previous)
    assert all(result == results[0] for result in results[1:])
