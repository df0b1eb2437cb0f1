"""From atlases and features to numbers: each analysis gives an xarray Dataset."""
