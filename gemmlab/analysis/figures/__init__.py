"""A matplotlib figure for each analysis. These modules only draw, and import matplotlib when they do."""
