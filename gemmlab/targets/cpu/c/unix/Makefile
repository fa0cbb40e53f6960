# `make` builds the shared library again, with any C11 compiler for @TRIPLE@.
# To compile it into your own program instead, add $(SOURCES) to that program's, and @LIBRARIES@.

CFLAGS ?= -O3
SOURCES = gemmlab.c gemmlab_pool.S \
@KERNEL_FILES@

@SHARED@: $(SOURCES) gemmlab.h gemmlab_epilogue.h gemmlab_kernels.h gemmlab_threads.h
	$(CC) $(CFLAGS) -shared -fPIC @NAME_FLAG@ $(SOURCES) @LIBRARIES@ -o $@
