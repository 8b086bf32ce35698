"""Old Faithful with pandas and scikit-learn."""

import sys

import pandas as pd
from sklearn.mixture import GaussianMixture

y = pd.read_csv(sys.argv[1])
print(GaussianMixture(2, random_state=0).fit(y).score(y) * len(y))
