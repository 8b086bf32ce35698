# Two kinds of eruption, short and long, in two columns.
# Data: Azzalini and Bowman (1990) and Härdle (1991), from R's datasets::faithful.
name: Eruptions at Old Faithful
data:
  path: data/faithful.csv  # relative to this file
  observed: [eruptions, waiting]
model:
  family: gaussian_mixture
  components: 2  # a list, such as [1, 2, 3], tries each and reports the best by BIC
