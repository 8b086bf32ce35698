# A simulation study, for `pmle experiment`: how often do the intervals hold the truth?
name: Coverage of intervals for a normal sample
data:
  simulate: {n: 20, parameters: {mu: 3, sigma: 2}}
model:
  family: normal
experiment:
  replicates: 200
  grid:  # any config key; every combination is run
    data.simulate.n: [5, 20, 200]
    uncertainty.intervals: [wald, profile]
