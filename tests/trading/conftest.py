from report_helpers import figures_only  # noqa: F401
