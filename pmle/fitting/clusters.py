"""What a config cannot have when its rows are in clusters, because it takes them as independent."""

from pmle.config.schema import Config
from pmle.errors import Finding

ASSUMES_INDEPENDENCE = "assumes_independence"


def for_clusters(config: Config) -> Config:
    if not config.data.cluster:
        return config
    return config.model_copy(update={"goodness": None, "posterior": None})


def withheld(config: Config) -> tuple[Finding, ...]:
    """What was asked for and is not given, each with what stands in its place."""
    options = config.uncertainty
    asked = (
        (options.intervals == "profile", "Profile intervals take", "the sandwich is used instead"),
        (
            options.intervals == "bootstrap" and options.resample == "model",
            "A bootstrap from the model takes",
            "whole clusters are resampled instead",
        ),
        (config.goodness, "Goodness tests take", "they are left out. Judge the fit by its plots"),
        (
            config.posterior,
            "The posterior and LOO take",
            "they are left out. To sample, add a term for the cluster to pmle.build_model",
        ),
    )
    return tuple(
        Finding(
            ASSUMES_INDEPENDENCE,
            f"{what} rows as independent, and these are clustered by {config.data.cluster}, so "
            f"{instead}.",
        )
        for is_asked, what, instead in asked
        if is_asked and config.data.cluster
    )
