"""Commands that show an installation works: doctor and demo."""
