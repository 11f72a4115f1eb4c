"""The PCIe width of an AMD GPU is that of its slot, and not that of a link inside the card."""

import pytest

from preflight.agent import amd
from support.nics import write_line


@pytest.mark.parametrize(("bridges", "width"), [([], 16), ([8, 16], 8)])
def test_the_width_is_read_at_the_cards_topmost_bridge(tmp_path, bridges, width):
    folder = tmp_path / "sys/devices/pci0000:00"
    for at, (vendor, lanes) in enumerate([("0x1022", 4), *(("0x1002", lanes) for lanes in [*bridges, 16])]):
        folder /= f"0000:0{at}:00.0"
        write_line(folder / "vendor", vendor)
        write_line(folder / "current_link_width", lanes)
    (tmp_path / "sys/class/drm/renderD128").mkdir(parents=True)
    (tmp_path / "sys/class/drm/renderD128/device").symlink_to(folder)
    write_line(tmp_path / "sys/class/kfd/kfd/topology/nodes/1/properties", "simd_count 4\ndrm_render_minor 128")
    assert [state["pcie_width"] for state in amd.states(str(tmp_path)).values()] == [width]
