"""The implementations that farside is compared with (peers): how each is installed, compiled and launched."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parent
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "farside-peers"
RELEASE_DIRECTORY = Path(os.environ["CARGO_TARGET_DIR"]) / "release"

# Every run gets its own network namespace, so that no library reaches anything but loopback.
ISOLATION_PREFIX = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "UCX_NET_DEVICES": "lo",
    "FI_TCP_IFACE": "lo",
}


@dataclass(frozen=True)
class Peer:
    name: str
    compiler: str
    programs: tuple[str, ...]
    launch_commands: dict[str, str]  # transport -> the fastest settings found for it
    skipped_workloads: tuple[str, ...] = ()  # workloads in which it would bypass the transport

    def get_binary_path(self, program: str) -> str:
        return str(CACHE_DIRECTORY / f"{self.name}-{program}")


OPEN_MPI_5 = CACHE_DIRECTORY / "openmpi5/bin"
MPICH_5 = CACHE_DIRECTORY / "mpich5/bin"
CONDA_PACKAGES = {OPEN_MPI_5: ["openmpi=5", "ucx"], MPICH_5: ["mpich=5"]}
PEERS = [
    Peer("floor", "cc", ("floor",), {"shm": "", "tcp": ""}),
    Peer(
        "openmpi4",
        "mpicc.openmpi",
        ("mpi", "heat", "sizes"),
        {
            "shm": "mpirun.openmpi -n 2 --mca pml ob1 --mca btl self,vader --mca osc sm",
            "tcp": "mpirun.openmpi -n 2 --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo --mca osc pt2pt",
        },
    ),
    Peer(
        "openmpi5",
        f"env OMPI_CC=cc {OPEN_MPI_5}/mpicc",
        ("mpi", "heat", "sizes"),
        {
            "shm": f"{OPEN_MPI_5}/mpirun -n 2 --mca pml ob1 --mca btl self,sm --mca osc sm",
        },
    ),
    Peer(
        "mpich5",
        f"env MPICH_CC=cc {MPICH_5}/mpicc -Wl,-rpath,{MPICH_5}/../lib",
        ("mpi", "heat", "sizes"),
        {
            "shm": f"{MPICH_5}/mpiexec -n 2 -bind-to core",
        },
    ),
    Peer(
        "oshmem5",
        f"env OSHMEM_CC=cc {OPEN_MPI_5}/oshcc",
        ("shmem",),
        {
            "tcp": f"env UCX_TLS=tcp,self {OPEN_MPI_5}/oshrun -n 2",
        },
        skipped_workloads=("barrier",),
    ),
]


def prepare_peers() -> None:
    """Installs the peers and compiles the programs that are missing or stale."""
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    packages = ["openmpi-bin", "libopenmpi-dev", "iproute2"]
    if subprocess.run(["dpkg", "-s", *packages], capture_output=True, check=False).returncode:
        apt = ["sudo", "apt-get"] if os.geteuid() else ["apt-get"]
        subprocess.run([*apt, "update", "-qq"], check=True)
        subprocess.run([*apt, "install", "-y", "-qq", *packages], check=True, stdout=sys.stderr)
    for directory, specs in CONDA_PACKAGES.items():
        if not directory.exists():
            if not shutil.which("micromamba"):
                sys.exit("Open MPI 5 and MPICH 5 come from conda-forge. Install micromamba first")
            create = ["micromamba", "create", "-q", "-y", "-p", str(directory.parent), "-c", "conda-forge"]
            subprocess.run(create + specs, check=True, stdout=sys.stderr)
    newest_mtime = max(source.stat().st_mtime for source in SOURCE_DIRECTORY.glob("*.[ch]"))
    for peer in PEERS:
        for program in peer.programs:
            binary = Path(peer.get_binary_path(program))
            if not binary.exists() or binary.stat().st_mtime < newest_mtime:
                flags = ["-O3", "-march=native", "-ffp-contract=off", "-o", str(binary)]
                subprocess.run([*peer.compiler.split(), str(SOURCE_DIRECTORY / f"{program}.c"), *flags], check=True)


def prepare_solver_peer() -> list[str]:
    """Installs Devito and lbmpy if they are missing, and returns the command that runs them on two cores."""
    environment = CACHE_DIRECTORY / "solvers"
    if not (environment / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", str(environment)], check=True)
        packages = ["devito==4.8.*", "lbmpy==2.*", "py-cpuinfo"]
        subprocess.run([str(environment / "bin/pip"), "install", "-q", *packages], check=True, stdout=sys.stderr)
        (environment / "ready").touch()
    settings = ["DEVITO_LANGUAGE=openmp", "DEVITO_LOGGING=ERROR", "OMP_NUM_THREADS=2", "OMP_PROC_BIND=true"]
    # The scripts' PYTHONPATH has another version of NumPy.
    python = ["env", "-u", "PYTHONPATH", *settings, str(environment / "bin/python")]
    return [*python, str(SOURCE_DIRECTORY / "solvers.py")]


def run_isolated(command: list[str], transport: str) -> str:
    """Runs `command` in a new network namespace and returns its stdout. Exits if it fails."""
    network = {"PEER_NETWORK": "1"} if transport == "tcp" else {}
    result = subprocess.run(
        ISOLATION_PREFIX + command,
        check=False,
        env=os.environ | ENVIRONMENT | network,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    if result.returncode:
        sys.exit(f"{result.stderr[-2000:]}\nfailed: {' '.join(command)}")
    return result.stdout


def build_farside_command(transport: str, app: str) -> list[str]:
    return [
        str(RELEASE_DIRECTORY / "farside"),
        "run",
        "-n",
        "2",
        "--transport",
        transport,
        str(RELEASE_DIRECTORY / app),
    ]
