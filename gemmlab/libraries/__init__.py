"""What a library holds, its file, and how it is cut and merged."""
