"""MODIS on Terra and Aqua: level-1B radiances with the level-2 cloud product."""
