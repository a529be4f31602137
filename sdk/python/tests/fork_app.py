"""Forks while its replica is applying commands. Each child, and a grandchild, writes on."""

import os
import sys
import threading
import time
import warnings

import raftsidecar

warnings.filterwarnings("ignore", ".*use of fork")


class Pair:
    def __init__(self):
        self.left = self.right = self.by_children = 0

    @raftsidecar.command
    def step(self, by_child):
        self.left += 1
        time.sleep(0.001)  # lets the forking thread run in the middle of a command
        self.right += 1
        self.by_children += by_child


def write():
    while not stop.is_set():
        pair.call(Pair.step, 0)


def wait_for(children):
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)


sidecar = raftsidecar.sync.connect()
pair, stop = sidecar.replicate(Pair()), threading.Event()
writers = [threading.Thread(target=write, daemon=True) for _ in range(4)]
for writer in writers:
    writer.start()

children = []
with sidecar.lock("parent", ttl=600) as lock:
    for number in range(6):
        pair.call(Pair.step, 0)
        if not (child := os.fork()):
            assert not lock.held
            if number > 0:  # the first exits without a call
                pair.call(Pair.step, 1)
                assert pair.read(lambda state: state.left == state.right, local=True)
                assert sidecar.node == "n1"
            if number == 1:
                if grandchild := os.fork():
                    wait_for([grandchild])
                else:
                    pair.call(Pair.step, 1)
            sys.exit()  # leaves the `with`, and runs every finaliser
        children.append(child)
    wait_for(children)
    sidecar.propose("the lock is still the parent's", fence=lock.fence)

stop.set()
for writer in writers:
    writer.join()
assert pair.read(lambda state: (state.left - state.right, state.by_children)) == (0, 6)
print("all agree")
