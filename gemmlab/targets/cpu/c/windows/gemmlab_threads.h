/* What Windows provides: each calling thread's memory, and the library's own threads. Those live in gemmlab_pool.S,
 * which shares a launch's workers out among them. Only gemmlab.c includes this. */

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

/* ---- A calling thread's memory, which is freed when the thread ends */

static DWORD memory_key;

static void WINAPI free_memory(void *memory)
{
    if (memory)
        VirtualFree(memory, 0, MEM_RELEASE);
}

/* Windows lets no DLL wait for its threads while it is unloaded. So once used, it stays until the process ends. */
static BOOL CALLBACK set_up(INIT_ONCE *once, void *parameter, void **context)
{
    (void)once, (void)parameter, (void)context;
    HMODULE module;
    const DWORD pin = GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
    GetModuleHandleExW(pin, (const WCHAR *)&memory_key, &module);
    cpu_is_fit = cpu_has_instructions();
    memory_key = FlsAlloc(free_memory);
    return TRUE;
}

static void set_up_once(void)
{
    static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
    InitOnceExecuteOnce(&once, set_up, NULL, NULL);
}

static void *thread_memory(void) { return memory_key == FLS_OUT_OF_INDEXES ? NULL : FlsGetValue(memory_key); }

/* If there is none to be had, this returns null and the thread keeps what it has. Ordinary users get no huge pages. */
static void *replace_thread_memory(int64_t bytes, int64_t alignment)
{
    (void)alignment;
    void *old = thread_memory(), *memory = VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    const int kept = memory && memory_key != FLS_OUT_OF_INDEXES && FlsSetValue(memory_key, memory);
    free_memory(kept ? old : memory);
    return kept ? memory : NULL;
}

/* ---- The pool */

#define YIELD_CORE SwitchToThread

static struct {
    struct { _Alignas(FLAG_BYTES) _Atomic int64_t value; } flags[POOL_FLAGS];
    _Alignas(FLAG_BYTES) struct launch block;
    _Atomic int started;
} pool;

static DWORD WINAPI serve(void *thread)
{
    gemmlab_pool_serve(&pool.block, (intptr_t)thread);
    return 0;
}

static int64_t permitted_cores(void)
{
    DWORD_PTR ours, all;
    int64_t count = 0;
    if (GetProcessAffinityMask(GetCurrentProcess(), &ours, &all))
        for (; ours; ours &= ours - 1)
            count++;
    return count ? count : (int64_t)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

/* As many as can run at once, and as can be had. */
static void start_threads(void)
{
    pool.block.flags = (intptr_t)pool.flags;
    pool.block.sched_yield = (intptr_t)YIELD_CORE;
    pool.block.sem_post = (intptr_t)ReleaseSemaphore;
    pool.block.sem_wait = (intptr_t)WaitForSingleObject;
    pool.block.semaphore = (intptr_t)CreateSemaphoreW(NULL, 0, MAXLONG, NULL);
    for (intptr_t thread = 1, count = least(THREADS, permitted_cores()); pool.block.semaphore && thread < count; thread++) {
        const HANDLE handle = CreateThread(NULL, 0, serve, (void *)thread, 0, NULL);
        if (!handle)
            break;
        CloseHandle(handle);
    }
    pool.started = 1;
}

/* A launch's `pool`. It is 0 where one thread will do. */
static int64_t pool_for(int64_t threads, int64_t workers)
{
    if (threads == 1 || workers == 1)
        return 0;
    if (!pool.started && atomic_fetch_add(&pool.flags[BUSY].value, 1) == 0) {
        if (!pool.started)
            start_threads();
        pool.flags[BUSY].value = 0;
    }
    return pool.started ? (intptr_t)&pool.block : 0;
}
