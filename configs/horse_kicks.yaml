# Deaths by horse kick in a Prussian army corps in one year, as a frequency table.
# Data: von Bortkiewicz (1898), from R's vcd::HorseKicks.
name: Deaths by horse kick
data:
  path: data/horse_kicks.csv
  observed: deaths
  weights: count  # the same result as repeating each row
model:
  family: poisson
uncertainty:
  derived: {above: [2]}  # the chance of more than two deaths
goodness: {}  # tests of fit, calibrated by simulation
