"""One real cluster serves all of these tests. `make test-kubernetes` runs them."""

import os

import pytest

from support import kube_lab
from support.kube_jobs import Pods


def pytest_collection_modifyitems(items):
    for item in items:
        if "kube" in item.fixturenames:
            item.add_marker(pytest.mark.kubernetes)


@pytest.fixture(scope="session")
def kube_cluster():
    if not os.environ.get(kube_lab.ISOLATED):
        pytest.fail("these tests need namespaces of their own: run make test-kubernetes")
    return Pods.on_new_cluster()


@pytest.fixture(scope="session")
def example_images(kube_cluster):
    kube_cluster.build_examples()


@pytest.fixture
def kube(kube_cluster):
    yield kube_cluster
    kube_cluster.clear()
