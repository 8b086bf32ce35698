seed: 0
data: {path: data.parquet, observed: y}
model:
  family: normal
  parameters:
    mu: {formula: day + p}
uncertainty:
  intervals: wald
  level: 0.95
  resamples: 999
  derived:
    mean: false
    quantiles: []
    above: []
