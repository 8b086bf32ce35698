# One fit for each group, in one table.
# Data: Beall (1942), from R's datasets::InsectSprays.
name: Insects left after six sprays
data:
  path: data/insect_sprays.csv
  observed: insects
  group_by: spray
model:
  family: poisson
