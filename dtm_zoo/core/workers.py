"""Worker processes that end with the process that started them."""

import os
import threading
import time
from concurrent.futures import Executor

import loky


def _follow(parent: int) -> None:
    """Exit once `parent` is gone. Killed, it cannot tell its workers to stop."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def worker_pool(jobs: int) -> Executor:
    """A shared pool of single-threaded workers. One that a crash has broken is replaced."""
    return loky.get_reusable_executor(
        jobs, timeout=60, initializer=_follow, initargs=(os.getpid(),), env={"OMP_NUM_THREADS": "1"}
    )
