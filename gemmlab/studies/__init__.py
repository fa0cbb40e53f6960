"""The parts of a study. `gemmlab.study` joins them."""
