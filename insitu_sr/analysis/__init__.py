"""Error metrics, diagnostics, reports and rendering."""
