/* The library's threads. Only gemmlab.c includes this.
 *
 * A job offers its workers, and every thread, the caller included, claims them until none is left.
 *
 * Where no worker waits for another, each thread begins with its own part of them, and then helps its neighbours. So it
 * runs the same tiles in every job, and may find their operands still in its cache. Otherwise the highest goes first:
 * a worker waits only for higher ones, which have all been claimed, so a job ends on any number of threads.
 */

enum { SPINS_BEFORE_SLEEP = 8192, SPINS_PER_YIELD = 256 };

struct job {
    void (*run)(void *context, int64_t worker, int64_t thread);
    void *context;
    int64_t workers;
    int64_t homes; /* the parts that the threads divide the workers into, or 0 if the highest must go first */
};

static struct {
    _Alignas(64) _Atomic int64_t unclaimed; /* each on a cache line of its own */
    _Alignas(64) _Atomic int64_t finished;
    struct { _Alignas(64) _Atomic int chosen; } workers[MOST_TAKEN];
    _Alignas(64) _Atomic int taken; /* whoever sets this owns the rest of the pool */
    _Atomic int asleep, stopping;
    struct job job;
    pid_t process; /* that started the threads */
    int started;
    pthread_t threads[THREADS];
    pthread_mutex_t lock;
    pthread_cond_t wake;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

static void relax(int spins)
{
    if (spins % SPINS_PER_YIELD == SPINS_PER_YIELD - 1)
        sched_yield(); /* the thread that we wait for may need this core */
#if defined(__x86_64__)
    __asm__ volatile("pause");
#else
    __asm__ volatile("isb"); /* yield takes no time on most Arm cores */
#endif
}

/* The first worker from this thread's home on that nobody has chosen. Our claim means that there is one. */
static int64_t nearest(int64_t thread)
{
    int64_t worker = thread * pool.job.workers / pool.job.homes;
    while (pool.workers[worker].chosen || atomic_exchange(&pool.workers[worker].chosen, 1))
        worker = (worker + 1) % pool.job.workers;
    return worker;
}

/* A job cannot end, and so cannot change, while a claim on it is held. */
static void work(int64_t thread)
{
    for (int64_t left; (left = atomic_fetch_sub(&pool.unclaimed, 1)) > 0; atomic_fetch_add(&pool.finished, 1))
        pool.job.run(pool.job.context, pool.job.homes ? nearest(thread) : left - 1, thread);
}

/* A pool thread spins for a moment after each job, since waking takes longer than a small product, and then sleeps. */
static void *serve(void *thread)
{
    while (!pool.stopping) {
        for (int spins = 0; spins < SPINS_BEFORE_SLEEP && pool.unclaimed <= 0; spins++)
            relax(spins);
        if (pool.unclaimed > 0) {
            work((intptr_t)thread);
            continue;
        }
        pthread_mutex_lock(&pool.lock);
        pool.asleep++;
        if (pool.unclaimed <= 0 && !pool.stopping) /* a job that began just now did not count us as asleep */
            pthread_cond_wait(&pool.wake, &pool.lock);
        pool.asleep--;
        pthread_mutex_unlock(&pool.lock);
    }
    return NULL;
}

static void wake_threads(void)
{
    pthread_mutex_lock(&pool.lock);
    pthread_cond_broadcast(&pool.wake);
    pthread_mutex_unlock(&pool.lock);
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
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (intptr_t thread = 1, count = least(THREADS, permitted_cores()); thread < count; thread++, pool.started++)
        if (pthread_create(&pool.threads[pool.started], NULL, serve, (void *)thread) != 0)
            break;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pool.process = getpid();
}

/* Returns 0, having done nothing, if the pool is in use, or if this is a forked child and so has no pool threads. */
static int share(struct job job)
{
    if (atomic_exchange(&pool.taken, 1))
        return 0;
    if (!pool.process)
        start_threads();
    const int ours = pool.process == getpid();
    if (ours) {
        pool.job = job;
        pool.finished = 0;
        pool.unclaimed = job.workers;
        if (pool.asleep)
            wake_threads();
        work(0);
        for (int spins = 0; pool.finished < job.workers; spins = (spins + 1) % SPINS_PER_YIELD)
            relax(spins);
        for (int64_t worker = 0; job.homes && worker < job.workers; worker++)
            atomic_store_explicit(&pool.workers[worker].chosen, 0, memory_order_relaxed);
    }
    pool.taken = 0;
    return ours;
}

static void run_alone(struct job job)
{
    for (int64_t worker = job.workers - 1; worker >= 0; worker--)
        job.run(job.context, worker, 0);
}

static void run_job(struct job job)
{
    if (THREADS == 1 || job.workers == 1 || !share(job))
        run_alone(job);
}

/* No thread may be left in this code once it is unloaded. The pool stays taken, so any later call runs alone. */
__attribute__((destructor)) static void stop_threads(void)
{
    if (atomic_exchange(&pool.taken, 1) || pool.process != getpid())
        return;
    pool.stopping = 1;
    wake_threads();
    while (pool.started > 0)
        pthread_join(pool.threads[--pool.started], NULL);
}
