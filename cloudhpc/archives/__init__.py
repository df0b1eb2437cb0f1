"""The agencies' archives: which files a day has, and how to get one."""
