"""How one place's clouds change over a day."""

from cloudhpc.analysis import site as sites
from cloudhpc.analysis.sample import Features, Sample
from cloudhpc.arguments import public
from cloudhpc.figures import space
from cloudhpc.settings import PathArg
from cloudhpc.studies.outputs import Result, Study


@public
def site_path(
    store: PathArg,
    model: PathArg,
    out: PathArg,
    *,
    day: str,
    site: tuple[float, float] | None = None,
    features: PathArg | None = None,
    max_patches: int = 5000,
    seed: int = 0,
    channel: int | None = None,
    device: str | None = None,
    figure: PathArg | None = None,
    overwrite: bool = False,
) -> Result:
    """A site's path through the t-SNE map of a store over one day. By default the site is the store's fixed crop."""
    source = Features(store, model, features, device)
    visits = sites.visits_to(source.store, day, site)
    sample = Sample(source, max_patches, seed, channel, including=visits)
    settings = {"day": day, "site": site, "max_patches": max_patches, "seed": seed, "channel": channel}
    study = Study("site-path", source.files[:2], settings, overwrite)
    return study.result(out, study.saving(lambda: sites.site_path(sample, visits)), space.site_path, figure)
