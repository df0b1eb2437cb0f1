"""The whole chain, as a user would type it, on a simulated archive whose true classes are known."""

import logging
from contextlib import closing
from importlib import import_module
from pathlib import Path

from cloudhpc.arguments import public
from cloudhpc.errors import require
from cloudhpc.parallel import launcher
from cloudhpc.selftest.commands import Commands
from cloudhpc.selftest.rehearsal import Outcome, Rehearsal
from cloudhpc.settings import PathArg, require_same
from cloudhpc.store.files import header, owning, parse_header, write_json

log = logging.getLogger(__name__)

SENSORS = ("modis", "goes")


@public
def demo(out: PathArg | None = None, *, sensor: str = "modis", ranks: int = 2) -> list[Outcome]:
    """Simulate an archive in `out` (by default demo/SENSOR), run the chain, and score and draw held-out scenes.

    It starts `ranks` under mpirun. Started under MPI itself, it uses those ranks, and only rank 0 returns outcomes.
    """
    require(sensor in SENSORS, f"sensor must be {' or '.join(SENSORS)}, not {sensor!r}")
    folder = Path(out or Path("demo", sensor))
    marker = folder / "demo.json"
    world = launcher.join()
    commands = Commands(ranks, world)
    if world and world.rank:
        commands.follow()
        return []
    with closing(commands), owning(folder, marker.name):
        if marker.exists():
            stored = parse_header(marker, marker.read_bytes(), "demo", 1)
            require_same(folder, {"sensor": stored["sensor"]}, {"sensor": sensor})
        write_json(marker, header("demo", 1, data="simulated", sensor=sensor))
        log.info("This demo's files are simulated. They have the real format, but are not observations.")
        return import_module(f"cloudhpc.selftest.{sensor}_demo").perform(Rehearsal(folder, commands))
