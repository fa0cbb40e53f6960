"""State that the views share, with no drawing: the data source, the selection, and what is worked out from them."""
