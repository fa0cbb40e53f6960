"""What the widgets show, worked out without Jupyter: the selection, listings, timelines, gauges and ancestry."""
