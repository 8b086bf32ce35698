name: Lung cancer survival (Loprinzi and others, 1994; first 80 rows)
seed: 0
data: {path: data.parquet, observed: time, event: status}
model:
  family: weibull
  parameters:
    beta: {formula: 'poly(age, 2) + sex'}
    alpha: {formula: 'bs(age, df=2, degree=1)'}
uncertainty:
  intervals: wald
  level: 0.95
  resamples: 999
  derived:
    mean: false
    quantiles: []
    above: []
posterior:
  draws: 20
  tune: 50
  chains: 2
  target_accept: 0.8
  priors: {}
