"""The HTML report: its contents, template and script."""
