"""Plug-ins written in R."""
