// Runs one launch of a kernel through the emitted runtime, under qemu-user. It uses no C library, so it builds at once.
//
// Input:  threads, launches, nap in microseconds, words in the block, the block, and a count of buffers.
//         Then for each buffer: the word that points at it, its size, and its bytes.
// Output: the buffers' bytes, and how often a pool thread was woken.
// conftest.py defines the index of each FIELD_ in the block, and the count of POOL_FLAGS.

typedef long word;
enum { PAGE = 1 << 16, STACK = 1 << 18, MAX_BUFFERS = 16, POISON = 0xff, NEW_THREAD = 0x50f00 };
enum { FAILED = 2, WROTE_OUTSIDE_A_BUFFER, SPOILT_A_REGISTER };

void gemm(word *launch, word worker, word thread), gemmlab_run(word *launch), gemmlab_serve(word *pool, word thread);
word sys(word a, word b, word c, word d, word e, word f, word number);
word spawn(word flags, word *stack);  // the stack holds a function and its argument
word watched_gemm(word *launch, word worker, word thread);  // nonzero if a register of the caller's has changed

#ifdef __aarch64__
enum { READ = 63, WRITE = 64, MMAP = 222, MPROTECT = 226, PIPE = 59, YIELD = 124, NANOSLEEP = 101, EXIT = 94 };
enum { SLACK = 0 };
#define KEPT "18,19,20,21,22,23,24,25,26,27,28,29"
__asm__("sys: mov x8, x6\n svc 0\n ret\n"
        "spawn: mov x8, 220\n svc 0\n cbz x0, 1f\n ret\n 1: ldp x1, x0, [sp]\n br x1\n"
        "watched_gemm: sub sp, sp, 256\n"
        ".irp n," KEPT ",30\n str x\\n, [sp, 8 * \\n]\n mov x\\n, \\n\n .endr\n"
        ".irp n,8,9,10,11,12,13,14,15\n str d\\n, [sp, 8 * \\n]\n mov x9, \\n\n fmov d\\n, x9\n .endr\n"
        "bl gemm\n mov x0, 0\n"
        ".irp n," KEPT "\n sub x9, x\\n, \\n\n orr x0, x0, x9\n ldr x\\n, [sp, 8 * \\n]\n .endr\n"
        ".irp n,8,9,10,11,12,13,14,15\n fmov x9, d\\n\n sub x9, x9, \\n\n orr x0, x0, x9\n ldr d\\n, [sp, 8 * \\n]\n .endr\n"
        "ldr x30, [sp, 240]\n add sp, sp, 256\n ret\n"
        ".globl _start\n _start: b main");
#else
enum { READ = 0, WRITE = 1, MMAP = 9, MPROTECT = 10, PIPE = 293, YIELD = 24, NANOSLEEP = 35, EXIT = 231 };
enum { SLACK = 32 };  // qemu reads the lanes that a mask leaves out, which no processor does
#define KEPT "rbx,rbp,r12,r13,r14,r15"
__asm__("sys: mov 8(%rsp), %rax\n mov %rcx, %r10\n syscall\n ret\n"
        "spawn: mov $56, %eax\n syscall\n test %rax, %rax\n jz 1f\n ret\n 1: pop %rax\n pop %rdi\n call *%rax\n"
        "watched_gemm:\n .irp r," KEPT "\n push %\\r\n mov $7, %\\r\n .endr\n"
        "push %rax\n call gemm\n pop %rax\n xor %eax, %eax\n"
        ".irp r,r15,r14,r13,r12,rbp,rbx\n sub $7, %\\r\n or %\\r, %rax\n pop %\\r\n .endr\n ret\n"
        ".globl _start\n _start: call main");
#endif

static word launch[256], pool[256], pool_flags[8 * POOL_FLAGS] __attribute__((aligned(64))), wakes;
static int pipe_ends[2];

static void require(word holds, word status) {
    if (!holds) sys(status, 0, 0, 0, 0, 0, EXIT);
}

static void transfer(word call, void *data, word size) {
    for (word done = 0, moved; done < size; done += moved)
        require((moved = sys(call == WRITE, (word)data + done, size - done, 0, 0, 0, call)) > 0, FAILED);
}

static word next(void) {
    word value;
    transfer(READ, &value, sizeof value);
    return value;
}

// The bytes end at a page that cannot be touched, and poison fills their first page up to them.
static unsigned char *before_a_cliff(word size) {
    word room = (size + SLACK) / PAGE * PAGE + PAGE;
    unsigned char *pages = (unsigned char *)sys(0, room + 2 * PAGE, 0, 0x22, -1, 0, MMAP);
    pages += PAGE - (word)pages % PAGE;
    require(sys((word)pages, room, 3, 0, 0, 0, MPROTECT) == 0, FAILED);
    unsigned char *bytes = pages + room - SLACK - size;
    for (unsigned char *byte = pages; byte < bytes; byte++) *byte = POISON;
    for (word i = 0; i < SLACK; i++) bytes[size + i] = POISON;
    return bytes;
}

static void require_poison_around(unsigned char *bytes, word size) {
    for (word i = 1; i <= (word)bytes % PAGE; i++) require(bytes[-i] == POISON, WROTE_OUTSIDE_A_BUFFER);
    for (word i = 0; i < SLACK; i++) require(bytes[size + i] == POISON, WROTE_OUTSIDE_A_BUFFER);
}

// A pipe serves as the semaphore.
static void sem_wait(void) { char token; sys(pipe_ends[0], (word)&token, 1, 0, 0, 0, READ); }
static void sem_post(void) { sys(pipe_ends[1], (word)"", 1, 0, 0, 0, WRITE); wakes++; }
static void sched_yield(void) { sys(0, 0, 0, 0, 0, 0, YIELD); }
static void serve(word thread) { gemmlab_serve(pool, thread); }
static void kernel(word *block, word worker, word thread) {
    require(!watched_gemm(block, worker, thread), SPOILT_A_REGISTER);
}

static void start_pool(word threads) {
    require(sys((word)pipe_ends, 0, 0, 0, 0, 0, PIPE) == 0, FAILED);
    pool[FIELD_flags] = (word)pool_flags, pool[FIELD_sched_yield] = (word)sched_yield;
    pool[FIELD_sem_wait] = (word)sem_wait, pool[FIELD_sem_post] = (word)sem_post;
    launch[FIELD_pool] = (word)pool;
    for (word thread = 1; thread < threads; thread++) {
        word *top = (word *)(before_a_cliff(STACK) + STACK) - 2;
        top[0] = (word)serve, top[1] = thread;
        require(spawn(NEW_THREAD, top) > 0, FAILED);
    }
}

int main(void) {
    word threads = next(), launches = next(), nap[2] = {0, 1000 * next()}, sizes[MAX_BUFFERS];
    unsigned char *buffers[MAX_BUFFERS];
    transfer(READ, launch, sizeof(word) * next());
    word count = next();
    for (word i = 0; i < count; i++) {
        word field = next();
        launch[field] = (word)(buffers[i] = before_a_cliff(sizes[i] = next()));
        transfer(READ, buffers[i], sizes[i]);
    }
    launch[FIELD_kernel] = (word)kernel, launch[FIELD_sched_yield] = (word)sched_yield;
    if (threads > 1) start_pool(threads);
    while (launches--) {
        gemmlab_run(launch);
        if (nap[1]) sys((word)nap, 0, 0, 0, 0, 0, NANOSLEEP);
    }
    for (word i = 0; i < count; i++) {
        require_poison_around(buffers[i], sizes[i]);
        transfer(WRITE, buffers[i], sizes[i]);
    }
    transfer(WRITE, &wakes, sizeof wakes);
    return sys(0, 0, 0, 0, 0, 0, EXIT);
}
