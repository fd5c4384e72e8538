"""Gather out-of-sample predictions, have them evaluated, and write the page, its tables and evaluation.json."""
