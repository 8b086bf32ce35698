seed: 0
data:
  path: data.parquet
  observed: [a, b]
model:
  family: gaussian_mixture
  components: 1
  parameters: {}
uncertainty:
  intervals: wald
  level: 0.95
  resamples: 999
  derived:
    mean: false
    quantiles: []
    above: []
