# Four counts for each of 59 patients, so the errors are clustered by patient.
# Notebook 6 adds a term for the patient in PyMC instead.
# Data: Thall and Vail (1990), from R's MASS::epil.
name: Seizures in two weeks
data:
  path: data/epilepsy.csv
  observed: seizures
  cluster: patient
model:
  family: poisson
  parameters:
    mu:
      formula: center(log(baseline)) + treatment
