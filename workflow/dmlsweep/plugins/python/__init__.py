"""Plug-ins written in Python, which run in this process.

source.py reads a plug-in without running it, and modules.py imports it from its snapshot.
"""
