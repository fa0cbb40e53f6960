"""The winners: choosing among them, saving, cutting, merging and exporting them."""

from gemmlab.library.library import Library as Library
