"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Store = Annotated[Path, Argument(help="A patch store.")]
Model = Annotated[Path, Option(help="A model file.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default a GPU, if there is one.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is at --out instead of resuming it.")]
SampleSeed = Annotated[int, Option(help="Decides the sample.")]
