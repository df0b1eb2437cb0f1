"""patch store and run or model -> features"""

import itertools
import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cloudhpc.arguments import public
from cloudhpc.errors import require
from cloudhpc.parallel.devices import pick_device
from cloudhpc.parallel.launcher import require_one_process
from cloudhpc.pipeline.embedder import Classifier, Embedder, require_suitable
from cloudhpc.pipeline.trained import Trained
from cloudhpc.settings import PathArg, require_same
from cloudhpc.store.files import claiming, header
from cloudhpc.store.hdf5 import add_columns, open_table, writing_table
from cloudhpc.store.model import Model
from cloudhpc.store.patches import PatchStore
from cloudhpc.store.run import Run

log = logging.getLogger(__name__)

KIND, VERSION = "feature file", 1


@public
def embed(
    store: PathArg,
    out: PathArg,
    *,
    run: PathArg | None = None,
    model: PathArg | None = None,
    feature: str | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write each patch's features, with its metadata, to a file that xarray opens.

    With a `model` instead of a `run`, the features are scaled as its centroids are, and labels come too.
    """
    require_one_process("embed")
    require((run is None) != (model is None), "give either a run or a model")
    require(model is None or feature is None, "a model's feature is fixed; give a run to choose another")
    patches, target, path = PatchStore(store), pick_device(device), Path(out)
    network = Trained.load(Run(run), feature) if run else Model.load(model or "")
    require_suitable(patches, network.recipe)
    identity = {"network": network.digest, "store": patches.fingerprint, "source": patches.source}
    if path.exists() and not overwrite:
        stored = open_table(path, KIND, VERSION)[1]
        require_same(path, {key: stored[key] for key in identity}, identity)
        log.info(f"{path} is already up to date")
        return path
    with claiming(path, apart_from=[store, model]):
        _write(path, identity, patches, network, target)
    return path


def _write(
    path: Path, identity: dict[str, Any], patches: PatchStore, network: Model | Trained, target: torch.device
) -> None:
    classifier = Classifier(network, target) if isinstance(network, Model) else None
    batches = Embedder(network.recipe, network.weights, target).of_store(patches, np.arange(len(patches)))
    first = next(batches)
    axes = {"patch": np.arange(len(patches)), "feature": np.arange(first[1].shape[1])}
    with writing_table(path, header(KIND, VERSION, **identity), "features", axes) as features:
        for place, batch in itertools.chain([first], batches):
            if classifier:
                classifier.add(classifier.scaled(batch))
            features[place] = batch.cpu().numpy()
        add_columns(features, patches.columns() | (classifier.columns() if classifier else {}))
