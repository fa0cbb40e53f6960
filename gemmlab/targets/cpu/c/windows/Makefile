# `make` builds the DLL and its import library again, with MinGW-w64's GCC or Clang for @TRIPLE@.
# To compile it into your own program instead, add $(SOURCES) to that program's.

CFLAGS ?= -O3
SOURCES = gemmlab.c gemmlab_pool.S \
@KERNEL_FILES@

@SHARED@: $(SOURCES) gemmlab.def gemmlab.h gemmlab_epilogue.h gemmlab_kernels.h gemmlab_threads.h
	$(CC) $(CFLAGS) -shared $(SOURCES) gemmlab.def -Wl,--out-implib,gemmlab.lib -o $@
