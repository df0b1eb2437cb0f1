"""The real client libraries against servers on loopback: moto's S3, and a stand-in for NASA's catalogue and files."""

import json
import socket
import threading
from dataclasses import replace
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import boto3
import earthaccess.auth
import pytest
from moto.server import ThreadedMotoServer
from typer.testing import CliRunner

import cloudhpc
from cloudhpc.cli.commands import app
from cloudhpc.synthetic import goes


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch, tmp_path):
    resolve = socket.getaddrinfo

    def guarded(host, *rest, **options):
        assert host == "127.0.0.1"
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NETRC", str(tmp_path / "no netrc"))
    monkeypatch.delenv("EARTHDATA_USERNAME", raising=False)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".fetch.lock"}


@pytest.fixture
def s3(monkeypatch):
    """Gives a function that publishes a scan, and returns its name."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    client = boto3.client("s3", "us-east-1", aws_access_key_id="owner", aws_secret_access_key="owner")

    def publish(time, satellite=16, product="CODF", band="", created=0, body=b"scan"):
        stamp, bucket = f"{time:%Y%j%H%M%S}", f"noaa-goes{satellite}"
        name = f"OR_ABI-L2-{product}-M6{band}_G{satellite}_s{stamp}0_e{stamp}0_c{stamp}{created}.nc"
        client.create_bucket(Bucket=bucket, ACL="public-read")
        client.put_object(Bucket=bucket, Key=f"ABI-L2-{product}/{time:%Y/%j/%H}/{name}", Body=body, ACL="public-read")
        return name

    yield publish
    server.stop()


def test_goes_scans_by_daylight_from_the_archive_to_a_store(s3, tmp_path, caplog):
    noon, out = datetime(2020, 2, 2, 15), tmp_path / "out"
    body = goes.write(goes.Scene(noon, 1), tmp_path / "source").read_bytes()
    wanted = {s3(noon, created=1, body=body): body, s3(noon.replace(day=3), body=body): body}
    for other in (noon, noon.replace(hour=3), noon.replace(day=4)):
        s3(other)
    words = ["fetch", "goes", "--start", "2020-02-02", "--end", "2020-02-03", "--out", str(out)]
    with caplog.at_level("INFO", "cloudhpc"):
        assert CliRunner().invoke(app, [*words, "--dry-run"]).exit_code == 0
    assert "To download: 2 of 2 files" in caplog.text
    assert not out.exists()
    assert "downloaded: 2" in CliRunner().invoke(app, words).output
    assert contents(out) == wanted
    assert cloudhpc.patches(out, tmp_path / "p.h5").patches == 12
    summary = cloudhpc.fetch("goes", "2020-02-02", "2020-02-03", out, night=True)
    assert (summary.earlier, summary.used) == (2, 1)


def test_the_region_and_day_choose_the_satellite_and_the_product_its_band(s3, tmp_path):
    times = {17: datetime(2023, 1, 3, 23), 18: datetime(2023, 1, 4, 23)}
    names = {
        (on, of, band): s3(times[of], on, "CMIPF", band) for on in times for of in times for band in ("C12", "C13")
    }
    cloudhpc.fetch("goes", *times.values(), tmp_path, region=(0, 20, 175, -160), product="CMIPF-C13")
    assert set(contents(tmp_path)) == {names[17, 17, "C13"], names[18, 18, "C13"]}


def test_a_file_of_another_size_is_replaced_only_when_asked(s3, tmp_path):
    name, arguments = s3(datetime(2021, 1, 1, 15)), ("goes", "2021-01-01", "2021-01-01", tmp_path)
    cloudhpc.fetch(*arguments)
    next(tmp_path.rglob(name)).write_bytes(b"edited")
    assert "--overwrite" in cloudhpc.fetch(*arguments).failed[0].cause
    assert contents(tmp_path) == {name: b"edited"}
    cloudhpc.fetch(*arguments, overwrite=True)
    assert contents(tmp_path) == {name: b"scan"}


def modis_name(product, stamp, produced=1):
    return f"{product}.A{stamp}.061.2020001{produced:06}.hdf"


PAIRS = [modis_name(prefix + product, "2019182.1800") for prefix in ("MOD", "MYD") for product in ("021KM", "06_L2")]
NIGHT = [modis_name(product, "2019182.0300") for product in ("MOD021KM", "MOD06_L2")]
UNWANTED = [
    *(modis_name(product, "2019181.2355") for product in ("MOD021KM", "MOD06_L2")),
    modis_name("MOD021KM", "2019182.1800", produced=0),
    modis_name("MOD021KM", "2019182.1805"),
]


def body_of(name):
    return name.encode() * 5000


class Nasa(BaseHTTPRequestHandler):
    def do_GET(self):
        address, server = urlsplit(self.path), self.server
        name = address.path[1:]
        if name == "search/granules.umm_json":
            server.queries.append(query := parse_qs(address.query))
            names = [name for name in PAIRS + NIGHT + UNWANTED if name.startswith(query["short_name"][0])]
            start = int(self.headers.get("CMR-Search-After", 0))
            page = json.dumps({"items": [*map(self.record, names[start : start + 2])]})
            self.answer(200, page.encode(), search_after=start + 2)
        elif self.headers["Authorization"] != "Bearer secret":
            self.answer(401, b"")
        else:
            self.answer(*server.faults.pop(name, (200, body_of(name))))

    def record(self, name):
        size = [{"Size": len(body_of(name)) / 10**6, "SizeUnit": "MB"}]
        granule = {"DayNightFlag": "Night" if name in NIGHT else "Both", "ArchiveAndDistributionInformation": size}
        links = [{"Type": "GET DATA", "URL": f"http://127.0.0.1:{self.server.server_port}/{name}"}]
        return {"meta": {}, "umm": {"DataGranule": granule, "RelatedUrls": links}}

    def answer(self, status, body, kind="application/octet-stream", withheld=0, search_after=0):
        self.send_response(status)
        if search_after:
            self.send_header("CMR-Search-After", str(search_after))
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) - withheld])

    def log_message(self, *_):
        pass


@pytest.fixture
def nasa(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Nasa) as server:
        server.queries, server.faults = [], {}
        local = replace(earthaccess.PROD, cmr_base_url=f"http://127.0.0.1:{server.server_port}/search/")
        monkeypatch.setattr(earthaccess.auth, "PROD", local)
        monkeypatch.setenv("EARTHDATA_TOKEN", "secret")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def fetch_modis(out, **choices):
    return cloudhpc.fetch("modis", "2019-07-01", "2019-07-01", out, **choices)


def test_modis_comes_in_whole_daytime_pairs_of_the_newest_processing(nasa, tmp_path):
    fetch_modis(tmp_path, region=(-10, 10, 170, 190))
    assert contents(tmp_path) == {name: body_of(name) for name in PAIRS}
    assert (tmp_path / "MOD021KM/2019/182" / PAIRS[0]).exists()
    assert nasa.queries[0] == {
        "short_name": ["MOD021KM"],
        "version": ["6.1"],
        "temporal[]": ["2019-07-01T00:00:00Z,2019-07-01T23:59:59Z"],
        "bounding_box": ["170.0,-10.0,-170.0,10.0"],
        "page_size": ["2000"],
    }
    summary = fetch_modis(tmp_path, night=True, platform="Terra")
    assert (summary.earlier, summary.used) == (2, 2)


def test_a_failed_download_leaves_nothing_and_is_tried_again(nasa, tmp_path):
    faults = [(200, body_of(PAIRS[0]), "application/x-hdf", 1), (200, b"<html>", "text/html"), (404, b""), (503, b"")]
    nasa.faults = dict(zip(PAIRS, faults, strict=False))
    summary = fetch_modis(tmp_path)
    assert summary.exit_status == 1
    for (address, cause), name, word in zip(
        sorted(summary.failed), PAIRS, ["download failed", "web page", "404"], strict=False
    ):
        assert address.endswith(name)
        assert word in cause
    assert set(contents(tmp_path)) == {PAIRS[3]}
    assert fetch_modis(tmp_path).used == 3


def test_no_login_is_needed_for_the_size(nasa, tmp_path, monkeypatch):
    monkeypatch.delenv("EARTHDATA_TOKEN")
    assert fetch_modis(tmp_path, confirm=lambda: False).granules == 4
    with pytest.raises(cloudhpc.CloudhpcError, match="needs an Earthdata login"):
        fetch_modis(tmp_path)


@pytest.mark.parametrize(
    ("sensor", "start", "choices", "message"),
    [
        ("viirs", "2019-07-01", {}, "modis or goes"),
        ("goes", "01/07/2019", {}, "days must be like"),
        ("goes", "2019-07-02", {}, "before the start"),
        ("goes", "2019-07-01", {"region": (0, 10, 70, 80)}, "no GOES sees"),
        ("modis", "2019-07-01", {"region": (10, 0, 70, 80)}, "south, north, west, east"),
        ("modis", "2019-07-01", {"product": "CODF"}, "unknown setting 'product'"),
    ],
)
def test_wrong_requests(tmp_path, sensor, start, choices, message):
    with pytest.raises(cloudhpc.CloudhpcError, match=message):
        cloudhpc.fetch(sensor, start, "2019-07-01", tmp_path, **choices)
