"""A thread that is already running carries out an action itself, once."""


def test_each_other_thread_runs_the_action_before_its_next_call(run):
    # In a process of its own, because the test runner has threads too.
    run.bare("""
        import sys, threading
        from forcecpu.patching import threads

        barrier, local, seen = threading.Barrier(4), threading.local(), []

        def count():
            local.runs = getattr(local, "runs", 0) + 1

        def work():
            barrier.wait()
            barrier.wait()
            seen.append((local.runs, sys.getprofile()))

        workers = [threading.Thread(target=work) for _ in range(3)]
        for worker in workers:
            worker.start()
        barrier.wait()
        threads.call_in_others(count)
        barrier.wait()
        for worker in workers:
            worker.join()
        assert seen == [(1, None)] * 3, seen
        assert not vars(local) and sys.getprofile() is None
    """).ok()
