"""A script that records how it was started, from a thread and an exit handler that outlive its last line."""

import atexit
import pickle
import sys
import threading
from pathlib import Path


class Settings:
    rate: float = 0.1


FACTS = (__name__, __file__, __package__, __spec__, __doc__, sys.argv, sys.path[0], sorted(globals()))


def save(name):
    with Path(name).open("wb") as file:
        pickle.dump((Settings(), FACTS, Settings.__annotations__, sys.modules["__main__"].Settings is Settings), file)


def save_afterwards():
    threading.main_thread().join()
    save("from-thread")


threading.Thread(target=save_afterwards).start()
atexit.register(save, "at-exit")
