"""The ABI on GOES-16 and later: level-2 products on the fixed grid, above all cloud optical depth."""
