"""The writer for AMD CDNA: gfx90a, gfx942 and gfx950. Start reading at writer.py."""
