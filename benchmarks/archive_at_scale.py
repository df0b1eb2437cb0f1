"""What limits labelling a whole archive: python -m benchmarks.archive_at_scale [--only PART]

planning: the real command on a list of 4 million granules, new and then resumed with all but one done.
memory: each process's memory while one rank labels 300 full-size granules.
ceiling: granules a second through rank 0, when the other ranks answer at once with a real granule's rows.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import cloudhpc
from benchmarks.labelling import BIN, prepare
from cloudhpc.parallel.share import Share
from cloudhpc.pipeline.labeller import Labeller
from cloudhpc.sensors.listing import find
from cloudhpc.sensors.registry import restore
from cloudhpc.store.atlas import LEDGER_COLUMNS
from cloudhpc.store.journal import LEDGER, rows_of, schema_of
from cloudhpc.store.model import Model

GRANULES, PARTS, HANDED, WATCHED = 4_000_000, 400, 100_000, 300


def stamps(count: int) -> Iterator[tuple[str, str, str]]:
    """Each granule's day and minute, prefix and platform."""
    for day in range(-(-count // 576)):
        date = f"{datetime(2003, 1, 1) + timedelta(day):%Y%j}"
        for slot in range(min(576, count - 576 * day)):
            yield f"{date}.{slot // 24:02}{slot // 2 % 12 * 5:02}", *(("MOD", "Terra"), ("MYD", "Aqua"))[slot % 2]


def write_list(path: Path, count: int) -> str:
    with path.open("w") as listing:
        for stamp, prefix, _ in stamps(count):
            for product in (prefix + "021KM", prefix + "06_L2"):
                name = f"{product}.A{stamp}.061.2021001000000.hdf"
                print(f"{path.parent}/61/{product}/{stamp[:4]}/{stamp[4:7]}/{name}", file=listing)
    return f"@{path}"


def label_command(inputs: object, model: Path, out: Path) -> list[str]:
    return [str(word) for word in (BIN / "cloudhpc-label", inputs, "--model", model, "--out", out, "--device", "cpu")]


def planning(_: Path, model: Path, scratch: Path) -> None:
    command = label_command(write_list(scratch / "list.txt", GRANULES), model, atlas := scratch / "atlas")

    def plan(title: str) -> None:
        start = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            line, seconds = next(iter(process.stderr or ())), time.perf_counter() - start
            peak = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
            process.terminate()
            process.communicate()
        print(f"{title}: {seconds:.1f} s and {int(peak) / 2**20:.2f} GiB until {line.strip()!r}", flush=True)

    plan("Planning")
    main, schema = pa.table({}), schema_of(LEDGER_COLUMNS)
    keys = np.array([f"{stamp}.{platform}" for stamp, _, platform in stamps(GRANULES - 1)])
    for number, some in enumerate(np.array_split(keys, PARTS)):
        name = f"part-{number:08}.parquet"
        pq.write_table(main, atlas / name)
        with pq.ParquetWriter(atlas / LEDGER / name, schema) as ledger:
            ledger.write(rows_of(schema, {"key": some, "status": ["skipped"] * len(some)}))
    plan("Resuming")


def memory(granules: Path, model: Path, scratch: Path) -> None:
    pairs = list(restore(Model.load(model).recipe.source).granules(find(granules, scratch)[1]))
    for number in range(WATCHED):
        for path in map(Path, pairs[number % len(pairs)].paths[:2]):
            (scratch / f"{path.name.partition('.')[0]}.A2020{number + 1:03}.0000.hdf").symlink_to(path)
    samples = []
    with psutil.Popen(label_command(scratch, model, scratch / ".atlas")) as process:
        while process.poll() is None:
            with suppress(psutil.Error, ValueError):
                (reader,) = process.children()
                samples.append([one.memory_info().rss / 2**20 for one in (process, reader)])
            time.sleep(0.05)
    peaks = np.array([part.max(axis=0) for part in np.array_split(np.array(samples), 6)]).round().astype(int)
    print(f"Peak MiB in each sixth of the run: the rank {peaks[:, 0]}, and its reader {peaks[:, 1]}")


class Echo:
    def __init__(self, *_: object) -> None:
        self.outcome = Path(os.environ["ECHO"]).read_bytes()

    def __call__(self, granules: Iterable[object]) -> list[object]:
        return [pickle.loads(self.outcome) for _ in granules]


def ceiling(granules: Path, model: Path, scratch: Path) -> None:
    loaded = Model.load(model)
    sensor = restore(loaded.recipe.source)
    (outcome,) = Labeller(loaded, sensor, "cpu", 60, Share())(sensor.granules(find(granules, scratch)[1])[:1])
    (scratch / "echo").write_bytes(pickle.dumps(outcome))
    code = "import sys; from benchmarks.archive_at_scale import echo; echo(*sys.argv[1:])"
    arguments = write_list(scratch / "list.txt", HANDED), model, scratch / "atlas"
    environment = os.environ | {"ECHO": str(scratch / "echo"), "OMP_NUM_THREADS": "1"}
    subprocess.run([BIN / "mpirun", "-n", "2", sys.executable, "-c", code, *arguments], env=environment, check=True)


def echo(inputs: str, model: str, out: str) -> None:
    with patch("cloudhpc.pipeline.label.Labeller", Echo):
        summary = cloudhpc.label(inputs, model, out, device="cpu")
    if os.environ["PMI_RANK"] == "0":
        rate = summary.granules / (time.time() - summary.started)
        print(f"Rank 0 takes {rate:,.0f} granules/s, of {summary.patches // summary.granules} patches each")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (planning, memory, ceiling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--data", type=Path, default=Path("bench-data"), help="where simulated granules are kept")
    options = parser.parse_args()
    for part in [parts[options.only]] if options.only else parts.values():
        with tempfile.TemporaryDirectory() as folder:
            part(*prepare(options.data.absolute()), Path(folder))
