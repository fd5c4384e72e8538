"""The report: gather out-of-sample predictions, evaluate them, and write the page and its tables."""
