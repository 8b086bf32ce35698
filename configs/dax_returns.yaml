# Daily log returns have a sharp peak and heavy tails. The Laplace estimate is their median.
# Data: DAX index 1991-1998 (Erste Bank), from R's datasets::EuStockMarkets.
name: Daily returns of the DAX
data:
  path: data/dax.csv  # it has one column, so `observed` can be left out
model:
  family: laplace
