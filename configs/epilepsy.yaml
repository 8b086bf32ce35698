# Four counts for each of 59 patients. Notebook 6 adds a term for the patient in PyMC.
# Data: Thall and Vail (1990), from R's MASS::epil.
name: Seizures in two weeks
data:
  path: data/epilepsy.csv
  observed: seizures
model:
  family: poisson
  parameters:
    mu:
      formula: center(log(baseline)) + treatment
