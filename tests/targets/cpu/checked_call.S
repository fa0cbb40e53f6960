// It stands in a kernel's place, and calls the kernel as a strict Windows caller would.
// The launch's field `trace` points to two words: the kernel's address, and a bit for each thing that it has spoilt.
.intel_syntax noprefix
.text
#define INTEGERS rbx, rbp, rdi, rsi, r12, r13, r14, r15
#define VECTORS 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define MARK 0x0123456789abcdef

.macro blame bit
    je 1f
    lock bts qword ptr [r11 + 8], \bit
1:
.endm

.globl gemm
gemm:
#ifndef _WIN32
    mov r8, rdx
    mov rdx, rsi
    mov rcx, rdi
#endif
.irp register, INTEGERS
    push \register
.endr
    sub rsp, 216                    // the shadow space, a mark, the two words' address, and our caller's vectors
    mov r11, [rcx + TRACE]
    mov [rsp + 40], r11
    movabs rax, MARK
    mov [rsp + 32], rax
.irp register, INTEGERS
    inc rax
    mov \register, rax
.endr
.irp number, VECTORS
    vmovaps [rsp + 16 * \number - 48], xmm\number
    inc rax
    vmovq xmm\number, rax
    vpinsrq xmm\number, xmm\number, rax, 1
.endr
    call [r11]
    mov r11, [rsp + 40]
    movabs rax, MARK
    cmp [rsp + 32], rax
    blame 0
.set place, 1
.irp register, INTEGERS
    inc rax
    cmp \register, rax
    blame place
.set place, place + 1
.endr
.irp number, VECTORS
    inc rax
.irp half, 0, 1
    vpextrq rcx, xmm\number, \half
    cmp rcx, rax
    blame (\number + 3)
.endr
    vmovaps xmm\number, [rsp + 16 * \number - 48]
.endr
    add rsp, 216
.irp register, r15, r14, r13, r12, rsi, rdi, rbp, rbx
    pop \register
.endr
    ret

// In place of SwitchToThread, it spoils all that a Windows callee may.
.globl spoil
spoil:
    mov rax, -1
.irp place, rcx, rdx, r8, r9, r10, r11, [rsp + 8], [rsp + 16], [rsp + 24], [rsp + 32]
    mov \place, rax
.endr
.irp number, 0, 1, 2, 3, 4, 5
    vpcmpeqd ymm\number, ymm\number, ymm\number
.endr
    ret
