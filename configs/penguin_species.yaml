# A classifier: the species is known, and the best of four covariance forms is reported.
# Birds with an empty cell still count. `pmle predict` then classifies birds that have no label.
# Data: Gorman, Williams and Fraser (2014) and Palmer Station LTER, from R's palmerpenguins (CC0).
name: Penguins of three species
data:
  path: data/penguins.csv
  observed: [bill_length, bill_depth, flipper, carbon]
  labels: species  # an empty label would be an unknown class
  id: bird
model:
  family: gaussian_mixture
  covariance: [EEE, VEE, EVE, VVV]  # or `all`
