import asyncio
import inspect
import os
from contextlib import ExitStack

import pytest
from support import ROOT, SMALL_LOG, Process

from raftsidecar.testing import Cluster

_binary = os.environ.get("RAFTSIDECAR_BIN", "bin/raftsidecar")
os.environ["RAFTSIDECAR_BIN"] = os.path.abspath(
    _binary if os.path.exists(_binary) else ROOT / _binary
)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    names = inspect.signature(pyfuncitem.obj).parameters
    test = pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names})
    asyncio.run(asyncio.wait_for(test, 180))
    return True


@pytest.fixture
def node():
    with Cluster(1, config=SMALL_LOG) as cluster:
        yield cluster.nodes[0]


@pytest.fixture
def cluster():
    with Cluster(3, config=SMALL_LOG) as cluster:
        yield cluster


@pytest.fixture
def spawn():
    with ExitStack() as stack:
        yield lambda node, *command: stack.enter_context(Process(node, command))
