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

#ifdef _WIN64
/* Windows grows the stack a page at a time. Before a function takes rax bytes of it, this touches each page. */
__attribute__((naked, used)) void ___chkstk_ms(void) {
    __asm__("    push rcx\n"
            "    push r11\n"
            "    xor ecx, ecx\n"
            "TouchPage:\n"
            "    sub rcx, 4096\n"
            "    cmp byte ptr [rsp + rcx], 0\n"
            "    lea r11, [rcx + rax]\n"
            "    test r11, r11\n"
            "    jg TouchPage\n"
            "    pop r11\n"
            "    pop rcx\n"
            "    ret");
}
#endif
