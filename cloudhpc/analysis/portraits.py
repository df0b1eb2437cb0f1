"""What the classes look like: their patches, properties, tree and map, and what a ViT attends to."""

import math
from typing import Any

import numpy as np
import torch
import xarray as xr
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

from cloudhpc.analysis.properties import PROPERTIES, class_statistics, moments
from cloudhpc.analysis.sample import Sample
from cloudhpc.store.model import Model

TYPICAL, BORDERLINE = 8, 4  # of each class
PICTURE, THUMBNAIL = 128, 48  # pixels, at most
TILES = 18  # thumbnails across the map
ATTENDED = 4  # patches
IMAGE = ("y", "x", "colour")
NONE = -1  # in place of a patch


def gallery(sample: Sample) -> xr.Dataset:
    """The patches nearest each centroid, then those that another class most nearly claims."""
    labels, table = np.arange(1, sample.source.k + 1), sample.table
    chosen = np.full((len(labels), TYPICAL + BORDERLINE), NONE)
    for row, label in zip(chosen, labels, strict=True):
        own = np.flatnonzero(sample.labels == label)
        typical, rest = np.split(own[table["distance"].values[own].argsort()], [TYPICAL])
        borderline = rest[table["margin"].values[rest].argsort()[:BORDERLINE]]
        row[: len(typical) + len(borderline)] = sample.indices[np.r_[typical, borderline]]
    pictures = sample.pictures.of(np.maximum(chosen, 0), PICTURE) * (chosen != NONE)[..., None, None, None]
    variables = {
        "patch": (("label", "example"), chosen),
        "picture": (("label", "example", *IMAGE), pictures),
        "patches": ("label", np.bincount(sample.labels, minlength=len(labels) + 1)[1:]),
        "kind": ("example", ["typical"] * TYPICAL + ["borderline"] * BORDERLINE),
    }
    return xr.Dataset(variables, {"label": labels}, {"shown": sample.pictures.shown})


def properties(sample: Sample) -> xr.Dataset:
    store, k = sample.source.store, sample.source.k
    columns = {name: store.column(name)[sample.indices] for name in PROPERTIES if name in store}
    sums = {name: moments(sample.labels - 1, values, k) for name, values in columns.items()}
    return xr.Dataset(class_statistics(sums), {"label": np.arange(1, k + 1)})


def tree(model: Model) -> xr.Dataset:
    """Ward's merges above the classes. They follow from centroids and sizes, however the classes were found."""
    from scipy.spatial.distance import pdist, squareform

    k, sizes = len(model.centroids), model.class_sizes.astype(float)
    costs = squareform(pdist(model.centroids, "sqeuclidean")) * 2 / np.add.outer(1 / sizes, 1 / sizes)
    np.fill_diagonal(costs, np.inf)
    nodes, classes, merges = np.arange(k), np.ones(k, int), []
    for node in range(k, 2 * k - 1):
        i, j = divmod(int(costs.argmin()), k)
        merges.append((*sorted(nodes[[i, j]]), math.sqrt(costs[i, j]), classes[i] + classes[j]))
        joined = (sizes + sizes[i]) * costs[i] + (sizes + sizes[j]) * costs[j] - sizes * costs[i, j]
        costs[i] = costs[:, i] = joined / (sizes + sizes[i] + sizes[j])  # Lance and Williams
        costs[j] = costs[:, j] = np.inf
        nodes[i], classes[i], sizes[i] = node, classes[i] + classes[j], sizes[i] + sizes[j]
    columns = zip(("left", "right", "height", "classes"), zip(*merges, strict=True), strict=True)
    variables = {name: ("merge", list(values)) for name, values in columns}
    return xr.Dataset(variables | {"class_size": ("label", model.class_sizes)}, {"label": np.arange(1, k + 1)})


def feature_map(sample: Sample) -> xr.Dataset:
    """With a thumbnail for each tile of the map: the patch nearest its centre."""
    corner, size = sample.map.min(axis=0), np.ptp(sample.map, axis=0).max() / TILES * (1 + 1e-9)
    tiles, offsets = np.divmod((sample.map - corner) / size, 1)
    order = np.linalg.norm(offsets - 0.5, axis=1).argsort()
    chosen = order[np.unique(tiles[order], axis=0, return_index=True)[1]]
    centres = corner + (tiles[chosen] + 0.5) * size
    return sample.mapped().assign(
        tile_patch=("tile", sample.indices[chosen]),
        tile_x=("tile", centres[:, 0], {"size": size}),
        tile_y=("tile", centres[:, 1]),
        picture=(("tile", *IMAGE), sample.pictures.of(sample.indices[chosen], THUMBNAIL)),
    )


def comparison(sample: Sample, other: Sample, names: list[str]) -> xr.Dataset:
    shared = np.zeros((sample.source.k, other.source.k), np.int64)
    np.add.at(shared, (sample.labels - 1, other.labels - 1), 1)
    data = sample.mapped().assign(other_label=("patch", other.labels), shared=(("first", "second"), shared))
    return data.assign_coords(first=np.arange(len(shared)) + 1, second=np.arange(len(shared.T)) + 1).assign_attrs(
        model=names[0],
        other_model=names[1],
        ari=adjusted_rand_score(sample.labels, other.labels),
        ami=adjusted_mutual_info_score(sample.labels, other.labels),
    )


def transformer_of(sample: Sample) -> Any:
    """The model's vision transformer, if it has one with a class token."""
    from timm.models.vision_transformer import VisionTransformer

    parts = sample.source.embedder.encoder.modules()
    return next((part for part in parts if isinstance(part, VisionTransformer) and part.has_class_token), None)


def attention(sample: Sample) -> xr.Dataset:
    """Of the class token in the last block, for the most typical patch of each of the largest classes."""
    network, store, table = transformer_of(sample), sample.source.store, sample.table.to_dataframe()
    largest = table["label"].value_counts().index[:ATTENDED].sort_values()
    chosen = table.groupby("label")["distance"].idxmin()[largest].to_numpy()
    layer, seen = network.blocks[-1].attn, []
    fused, layer.fused_attn = layer.fused_attn, False  # the fused kernel never forms the weights
    with layer.attn_drop.register_forward_hook(lambda _, __, weights: seen.append(weights[:, :, 0].cpu())):
        sample.source.of_pixels([(store.read(chosen), store.platforms[chosen])])
    layer.fused_attn = fused
    weights = torch.cat(seen)[: len(chosen), :, network.num_prefix_tokens :]
    variables = {
        "attention": (("patch", "head", "row", "col"), weights.unflatten(2, (math.isqrt(weights.shape[2]), -1))),
        "picture": (("patch", *IMAGE), sample.pictures.of(chosen, 2 * PICTURE)),
        "label": ("patch", largest.to_numpy()),
    }
    return xr.Dataset(variables, {"patch": chosen, "head": np.arange(weights.shape[1]) + 1})


def domain(sample: Sample) -> xr.Dataset:
    """Where the patches lie, with a random crop and the site's, and the size of the training views."""
    store, random = sample.source.store, np.random.default_rng(sample.seed)
    fixed = store.column("at_site") == 1 if "at_site" in store else np.zeros(len(store), bool)
    kinds = {name: own for name, own in {"A random crop": ~fixed, "The site's crop": fixed}.items() if own.any()}
    chosen = np.array([random.choice(np.flatnonzero(own)) for own in kinds.values()])
    data = sample.table.assign(
        crop_lat=("crop", store.column("lat")[chosen]),
        crop_lon=("crop", store.column("lon")[chosen]),
        picture=(("crop", *IMAGE), sample.pictures.of(chosen, 2 * PICTURE)),
    )
    fraction = sample.source.model.recipe.settings.get("view_fraction", 1)
    return data.assign_coords(crop=list(kinds)).assign_attrs(view_fraction=fraction)
