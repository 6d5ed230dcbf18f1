"""AMD GPUs, through sysfs and each process's fdinfo."""

import os
import re
from collections.abc import Collection

from modeltop.core.gauges import Gpu
from modeltop.core.units import GIB, in_bytes
from modeltop.probes.system import list_folder, read_link, read_number, read_text

_LARGEST_CARVE_OUT = 4 * GIB


class Amd:
    """The `Vendor` for cards and APUs. `root` is put before every path, for the tests."""

    absence = "there is no AMD GPU"
    problem: str | None = None

    def __init__(self, root: str = "") -> None:
        self._root = root
        cards = sorted(name for name in list_folder(f"{root}/sys/class/drm") if re.fullmatch(r"card\d+", name))
        devices = (f"{root}/sys/class/drm/{card}/device" for card in cards)
        self._devices = [device for device in devices if read_number(f"{device}/mem_info_vram_total")]
        self.installed = bool(self._devices)

    def read(self, pids: Collection[int], host_total: int) -> list[Gpu]:
        """Each card that the amdgpu driver has."""
        shares = self._shares(pids)
        return [self._device(device, shares) for device in self._devices]

    def _device(self, device: str, shares: dict[tuple[str, str], int]) -> Gpu:
        vram, gtt = (read_number(f"{device}/mem_info_{pool}_total") or 0 for pool in ("vram", "gtt"))
        # On an APU, VRAM is a small carve-out and models go to GTT, which is the machine's RAM and is not added to it.
        unified = vram <= _LARGEST_CARVE_OUT and gtt > vram and not read_text(f"{device}/mem_info_vram_vendor").strip()
        pool = "gtt" if unified else "vram"
        address = os.path.basename(os.path.realpath(device))
        monitor = next((f"{device}/hwmon/{name}" for name in list_folder(f"{device}/hwmon")), device)
        microwatts = read_number(f"{monitor}/power1_average") or read_number(f"{monitor}/power1_input")
        millidegrees = read_number(f"{monitor}/temp1_input")
        microjoules = read_number(f"{monitor}/energy1_input")
        return Gpu(
            read_text(f"{device}/product_name").strip() or f"AMD {device.split('/')[-2]}",
            total=None if unified else vram,
            used=read_number(f"{device}/mem_info_{pool}_used"),
            run=shares.get((address, pool)) or None,  # ROCm's allocations can be missing there, so 0 proves nothing
            unified=unified,
            limit=gtt if unified else None,
            utilization=read_number(f"{device}/gpu_busy_percent"),
            watts=None if microwatts is None else round(microwatts / 1e6),
            celsius=None if millidegrees is None else round(millidegrees / 1000),
            joules=None if microjoules is None else microjoules // 10**6,
        )

    def _shares(self, pids: Collection[int]) -> dict[tuple[str, str], int]:
        clients: dict[tuple[str, str], dict[str, str]] = {}
        for pid in pids:
            folder = f"{self._root}/proc/{pid}"
            for name in list_folder(f"{folder}/fd"):
                if (read_link(f"{folder}/fd/{name}") or "").startswith("/dev/dri/"):
                    info = dict(re.findall(r"(?m)^drm-([\w-]+):\s*(.*)$", read_text(f"{folder}/fdinfo/{name}")))
                    clients[info.get("pdev", ""), info.get("client-id", "")] = info  # many descriptors, one client
        shares: dict[tuple[str, str], int] = {}
        for (address, _), info in clients.items():
            for pool in ("vram", "gtt"):
                if amount := re.match(r"(\d+)\s*(\w*)", info.get(f"resident-{pool}") or info.get(f"memory-{pool}", "")):
                    shares[address, pool] = shares.get((address, pool), 0) + in_bytes(amount[1], amount[2])
        return shares
