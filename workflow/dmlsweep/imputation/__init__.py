"""Multiple imputation of missing controls."""
