"""Gather out-of-sample predictions, have them evaluated, and write the page, its tables and evaluation.json.

This file must import nothing, since `stocklstm.report` is also the name of a public function.
"""
