"""What cloudhpc keeps on disk. docs/formats.md describes each format."""
