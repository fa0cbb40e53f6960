"""AMD CDNA: kernels are assembled by ziglang, proved on an emulator and scored by a model."""
