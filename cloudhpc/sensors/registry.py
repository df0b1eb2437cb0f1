"""The table of sensors."""

from collections.abc import Mapping
from typing import Any

from cloudhpc.errors import require
from cloudhpc.sensors.arrays import Arrays
from cloudhpc.sensors.goes.cutter import Goes
from cloudhpc.sensors.modis.cutter import Modis
from cloudhpc.sensors.sensor import Sensor

# In order of precedence: beside satellite files, a stray image is not an input.
SENSORS: dict[str, type[Sensor]] = {sensor.name: sensor for sensor in (Modis, Goes, Arrays)}


def restore(source: Mapping[str, Any]) -> Sensor:
    """The inverse of Sensor.describe."""
    require(source["sensor"] in SENSORS, f"this version of cloudhpc has no sensor {source['sensor']!r}")
    return SENSORS[source["sensor"]]().updated(source["rules"])


def content(source: Mapping[str, Any]) -> dict[str, Any]:
    """All of a source that decides what its patches hold."""
    placement = restore(source).placement
    return {**source, "rules": {key: value for key, value in source["rules"].items() if key not in placement}}
