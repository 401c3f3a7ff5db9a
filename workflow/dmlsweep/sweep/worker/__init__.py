"""The jobs that compute replications."""
