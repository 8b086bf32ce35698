"""The steps of a fit in order, for one table or for each group, and the state they leave."""
