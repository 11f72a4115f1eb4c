import shutil

import pytest

from support import ROOT, hardware, real_nccl
from support import lab as labs
from support.needs import unavailable
from support.simulation import Simulation, machines

_CACHE = ROOT / ".cache"


def pytest_collection_modifyitems(items):
    for item in items:
        if "lab" in item.fixturenames:
            item.add_marker(pytest.mark.lab)


@pytest.fixture(scope="session")
def lab_obstacle():
    return labs.obstacle()


@pytest.fixture
def lab(lab_obstacle):
    if lab_obstacle:
        unavailable(lab_obstacle)
    with labs.Lab() as made:
        yield made


@pytest.fixture(scope="session")
def nccl_wheels():
    """The folders of the unpacked NCCL wheels, by version."""
    found = {folder.name.removeprefix("nccl-"): folder for folder in sorted(_CACHE.glob("nccl-*"))}
    if len(found) < 2:
        unavailable("the NCCL wheels are not in .cache (make test fetches them)")
    return found


@pytest.fixture(scope="session")
def nccl():
    """Makes a release of real NCCL on stand-in GPUs, for the nodes of a lab."""
    if reason := real_nccl.obstacle():
        unavailable(reason)
    return real_nccl.RealNccl


@pytest.fixture(scope="session")
def read_box(tmp_path_factory):
    """Runs the agent's hardware readers on a `hardware.Box`."""
    if not shutil.which("cc"):
        unavailable("the fake CUDA driver needs a C compiler")
    library, known = hardware.build_library(tmp_path_factory.mktemp("driver")), {}

    def read(box, **options):
        if repr(box) not in known:
            known[repr(box)] = hardware.describe(box, tmp_path_factory.mktemp("box"), library, **options)
        return known[repr(box)]

    return read


@pytest.fixture
def gpu_cluster(read_box):
    """Simulated nodes with a CUDA build of torch. Keyword arguments give single nodes another box."""

    def build(box, size=4, extra=lambda number: [], **odd_boxes):
        cluster = Simulation(machines(size, extra, torch={"version": "2.6.0", "cuda": "12.4"}))
        for machine in cluster.machines:
            machine.hardware = read_box(odd_boxes.get(machine.name, box))
        return cluster

    return build
