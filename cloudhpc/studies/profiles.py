"""What air and sea do the classes occur in?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from cloudhpc.analysis.durations import seconds_of
from cloudhpc.analysis.profiles import of_classes, of_neighbours
from cloudhpc.analysis.record import open_record
from cloudhpc.analysis.surface import cells_of, surface_trend
from cloudhpc.arguments import public
from cloudhpc.figures import environment
from cloudhpc.sensors.era5 import era5_files, open_fields
from cloudhpc.sensors.listing import Inputs
from cloudhpc.settings import PathArg
from cloudhpc.store.netcdf import SUFFIXES
from cloudhpc.studies.outputs import Result
from cloudhpc.studies.planning import planned


@public
def profiles(
    patches: Inputs,
    era5: Inputs,
    out: PathArg,
    *,
    variables: Sequence[str] = (),
    within: str | None = None,
    resolution: float = 1.0,
    show: Sequence[int] = (),
    figure: PathArg | None = None,
    overwrite: bool = False,
    **selection: Any,
) -> Result:
    """ERA5's `variables` (by default all) for each class of an atlas or table, or each label of a neighbours file.

    A patch takes the nearest time that is `within` reach, by default half of ERA5's step. Surface fields also
    get their trend, in cells of `resolution` degrees. `selection` is as for `grid`.
    """
    reach, files = None if within is None else np.timedelta64(seconds_of(within), "s"), era5_files(era5)
    variables = [variables] if isinstance(variables, str) else list(variables)
    settings = {"variables": variables, "within": within, "resolution": resolution}
    source, wanted, study = planned("profiles", patches, selection, overwrite, files, show, **settings)

    def compute() -> xr.Dataset:
        fields = open_fields(files, variables)
        flat = [field for field in fields if not len(field.levels)]
        cells = cells_of(flat, wanted, resolution) if flat else None  # first, as it may refuse the resolution
        if len(source.files) == 1 and source.files[0].suffix in SUFFIXES:
            data = of_neighbours(source.files[0], wanted, fields, reach)
        else:
            with open_record(source, wanted) as record:
                data = of_classes(record, fields, reach)
        if cells is not None:
            for field in flat:
                data.update(surface_trend(field, cells, wanted))
        return data

    return study.result(out, study.saving(compute), environment.profiles, figure, show=list(show))
