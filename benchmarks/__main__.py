"""Prints the table of docs/performance.md. Arguments pick sections by name."""

import sys

from benchmarks import commands, families, latent, mixtures, posteriors
from benchmarks.timing import HEADER

SECTIONS = (
    families.against_scipy,
    families.regressions,
    families.resampling,
    families.groups,
    families.kinked_mixture,
    mixtures.against_scikit_learn,
    mixtures.against_gmmx,
    mixtures.against_mclust,
    latent.latent_classes,
    commands.small_fits,
    commands.whole_command,
    posteriors.warm_posteriors,
    posteriors.first_posteriors,
    commands.reading,
)

print(HEADER)
for section in SECTIONS:
    if not sys.argv[1:] or any(word in section.__name__ for word in sys.argv[1:]):
        for row in section():
            print(row, flush=True)
