/* All of the C library that a student's gemm has. The compiler may call these even where the source does not. */
#pragma once
#include <stddef.h>

#define GEMMLAB_ROUTINE __attribute__((noinline, visibility("hidden")))

GEMMLAB_ROUTINE void *memset(void *to, int value, size_t bytes) {
    char *next = to;
    unsigned long long word = 0x0101010101010101ULL * (unsigned char)value;
    for (; bytes >= 8; bytes -= 8, next += 8) __builtin_memcpy(next, &word, 8);
    while (bytes--) *next++ = (char)value;
    return to;
}

GEMMLAB_ROUTINE void *memcpy(void *to, const void *from, size_t bytes) {
    char *next = to;
    const char *source = from;
    for (; bytes >= 8; bytes -= 8, next += 8, source += 8) __builtin_memcpy(next, source, 8);
    while (bytes--) *next++ = *source++;
    return to;
}
