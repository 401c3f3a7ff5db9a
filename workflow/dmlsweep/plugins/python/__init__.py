"""Plug-ins written in Python."""
