import threading

import pytest

from lit_saferl.tasks.threads import Threads


def test_items_are_worked_on_at_once_and_each_once():
    together, done, threads = threading.Barrier(3), [], Threads()
    threads.spread(lambda item: (together.wait(60), done.append(item)), range(9), threads=3)
    threads.close()
    assert sorted(done) == list(range(9))


def test_an_error_in_another_thread_reaches_the_caller():
    together, caller, threads = threading.Barrier(2), threading.current_thread(), Threads()

    def work(item):
        together.wait(60)
        if threading.current_thread() is not caller:
            raise ValueError("from the pool")

    with pytest.raises(ValueError, match="from the pool"):
        threads.spread(work, range(2), threads=2)
    threads.close()
