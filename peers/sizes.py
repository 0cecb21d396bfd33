"""Measures and plots latency and bandwidth against message size, for farside and the MPI implementations."""

import statistics
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from implementations import PEERS, build_farside_command, run_isolated

SIZES = [8 << 2 * step for step in range(13)]
OPERATIONS = {"put": "put and flush", "get": "get", "broadcast": "broadcast", "sum_each": "all-reduce"}
DISPLAY_NAMES = {"farside": "farside", "openmpi4": "Open MPI 4", "openmpi5": "Open MPI 5", "mpich5": "MPICH 5"}

Curves = dict[tuple[str, str], list[float]]  # operation and implementation -> nanoseconds at each size


def measure_timings(transport: str, round_count: int) -> Curves:
    """Returns and prints the median time of each operation at each size."""
    commands = {
        "farside": [*build_farside_command(transport, "bench"), "--sizes", ",".join(map(str, SIZES)), *OPERATIONS]
    }
    for peer in PEERS:
        if transport in peer.launch_commands and "sizes" in peer.programs:
            commands[peer.name] = [
                *peer.launch_commands[transport].split(),
                peer.get_binary_path("sizes"),
                *map(str, SIZES),
            ]
    samples = defaultdict(list)
    for _ in range(round_count):
        for name, command in commands.items():
            for line in run_isolated(command, transport).splitlines():
                cells = line.replace("|", " ").split()
                if cells and cells[0] in OPERATIONS:
                    samples[cells[0], name].append([float(cell) for cell in cells[1:]])
    curves = {key: [statistics.median(times) for times in zip(*rows)] for key, rows in samples.items()}
    for (operation, name), times in sorted(curves.items()):
        print(f"{transport} {operation:9} {name:8}", *(f"{time:9.0f}" for time in times))
    return curves


def draw_plot(measured: dict[str, Curves], path: Path) -> None:
    figure = Figure(figsize=(12, 5.2 * len(measured)), layout="constrained")
    panels = figure.subplots(2 * len(measured), len(OPERATIONS), sharex=True, sharey="row", squeeze=False)
    for index, (transport, curves) in enumerate(measured.items()):
        latency, bandwidth = panels[2 * index], panels[2 * index + 1]
        for (operation, name), times in curves.items():
            column = list(OPERATIONS).index(operation)
            colour = f"C{list(DISPLAY_NAMES).index(name)}"
            width = 2.5 if name == "farside" else 1.2
            latency[column].loglog(
                SIZES, [t / 1000 for t in times], color=colour, linewidth=width, label=DISPLAY_NAMES[name]
            )
            bandwidth[column].semilogx(
                SIZES, [size / t for size, t in zip(SIZES, times)], color=colour, linewidth=width
            )
            latency[column].set_title(f"{transport}: {OPERATIONS[operation]}")
        latency[0].set_ylabel("microseconds (lower is better)")
        bandwidth[0].set_ylabel("GB/s (higher is better)")
        latency[0].legend()
    for panel in panels.flat:
        panel.set_xticks([8, 1 << 10, 1 << 17, 1 << 24], ["8 B", "1 KiB", "128 KiB", "16 MiB"])
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    figure.savefig(path, dpi=80)
