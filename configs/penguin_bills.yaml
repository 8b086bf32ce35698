# Clusters of bills, with a class for outliers, whose shares depend on the bird's mass.
# Data: Gorman, Williams and Fraser (2014) and Palmer Station LTER, from R's palmerpenguins (CC0).
name: Clusters of penguin bills
data:
  path: data/penguins.csv
  observed: [bill_length, bill_depth]
model:
  family: gaussian_mixture
  components: 3
  covariance: tied
  noise: true  # uniform on the box of the columns' ranges
  parameters:
    w: {formula: I(mass / 1000)}  # log-odds against class 0, for each kilogram
