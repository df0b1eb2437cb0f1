"""The analysis commands. Each computes a Dataset, draws it, and saves both."""
