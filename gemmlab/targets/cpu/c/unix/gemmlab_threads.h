/* What Linux and macOS provide: each calling thread's memory, and the library's own threads. Those live in
 * gemmlab_pool.S, which shares a launch's workers out among them. Only gemmlab.c includes this. */

#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

/* ---- A calling thread's memory, which is freed when the thread ends */

static pthread_key_t memory_key;
static int has_key;

static void set_up(void)
{
    cpu_is_fit = cpu_has_instructions();
    has_key = pthread_key_create(&memory_key, free) == 0;
}

static void set_up_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
}

static void *thread_memory(void) { return has_key ? pthread_getspecific(memory_key) : NULL; }

/* If there is none to be had, this returns null and the thread keeps what it has. */
static void *replace_thread_memory(int64_t bytes, int64_t alignment)
{
    void *old = thread_memory(), *memory;
    if (!has_key || posix_memalign(&memory, alignment, bytes) != 0)
        return NULL;
    if (pthread_setspecific(memory_key, memory) != 0) {
        free(memory);
        return NULL;
    }
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE)
        madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    free(old);
    return memory;
}

/* ---- The pool */

#define YIELD_CORE sched_yield

static struct {
    struct { _Alignas(FLAG_BYTES) _Atomic int64_t value; } flags[POOL_FLAGS];
    _Alignas(FLAG_BYTES) struct launch block;
    _Atomic pid_t process; /* that started the threads */
    int started;
    struct { pthread_t id; jmp_buf end; } threads[THREADS]; /* thread 0 is the caller */
    int posts, stopping;
    pthread_mutex_t lock;
    pthread_cond_t posted;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .posted = PTHREAD_COND_INITIALIZER};

/* The pool's sem_post and sem_wait. They are our own, as macOS has no unnamed semaphores. */
static void wake_a_thread(void *semaphore)
{
    (void)semaphore;
    pthread_mutex_lock(&pool.lock);
    pool.posts++;
    pthread_cond_signal(&pool.posted);
    pthread_mutex_unlock(&pool.lock);
}

/* A thread that is told to stop jumps out of the assembly. pthread_exit would have to load an unwinder. */
static void sleep_or_stop(void *semaphore)
{
    (void)semaphore;
    pthread_mutex_lock(&pool.lock);
    while (!pool.posts && !pool.stopping)
        pthread_cond_wait(&pool.posted, &pool.lock);
    const int stopping = pool.stopping;
    if (!stopping)
        pool.posts--;
    pthread_mutex_unlock(&pool.lock);
    for (int thread = 1; stopping && thread <= pool.started; thread++)
        if (pthread_equal(pool.threads[thread].id, pthread_self()))
            longjmp(pool.threads[thread].end, 1);
}

static void *serve(void *thread)
{
    if (setjmp(pool.threads[(intptr_t)thread].end) == 0)
        gemmlab_pool_serve(&pool.block, (intptr_t)thread);
    return NULL;
}

static int64_t permitted_cores(void)
{
#if defined(__linux__)
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0)
        return CPU_COUNT(&cores);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

/* As many as can run at once, and as can be had. They take no signals, which are the program's own business. */
static void start_threads(void)
{
    pool.block.flags = (intptr_t)pool.flags;
    pool.block.sched_yield = (intptr_t)YIELD_CORE;
    pool.block.sem_post = (intptr_t)wake_a_thread;
    pool.block.sem_wait = (intptr_t)sleep_or_stop;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (intptr_t thread = 1, count = least(THREADS, permitted_cores()); thread < count; thread++, pool.started++)
        if (pthread_create(&pool.threads[thread].id, NULL, serve, (void *)thread) != 0)
            break;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pool.process = getpid();
}

/* A launch's `pool`. It is 0 where one thread will do, and in a forked child, which has no pool threads. */
static int64_t pool_for(int64_t threads, int64_t workers)
{
    if (threads == 1 || workers == 1)
        return 0;
    if (!pool.process && atomic_fetch_add(&pool.flags[BUSY].value, 1) == 0) {
        if (!pool.process)
            start_threads();
        pool.flags[BUSY].value = 0;
    }
    return pool.process == getpid() ? (intptr_t)&pool.block : 0;
}

/* No thread may be left in this code once it is unloaded. The pool stays busy, so any later call runs alone. */
__attribute__((destructor)) static void stop_threads(void)
{
    if (atomic_fetch_add(&pool.flags[BUSY].value, 1) != 0 || pool.process != getpid())
        return;
    pthread_mutex_lock(&pool.lock);
    pool.stopping = 1;
    pthread_cond_broadcast(&pool.posted);
    pthread_mutex_unlock(&pool.lock);
    for (int thread = 1; thread <= pool.started; thread++)
        pthread_join(pool.threads[thread].id, NULL);
}
