"""Installs, runs and maintains Plone for Forecourt.

The modules that `cli` imports at its top need only the standard library. The others run in the
instance's own environment.
"""
