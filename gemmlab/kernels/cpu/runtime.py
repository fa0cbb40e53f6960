"""The CPU's thread pool, in assembly. Python and exported libraries both run it, and only start its threads.

A launch offers its workers to a pool, and every thread, the caller included, claims them until none is left.

Where no worker waits for another, each thread begins with its own part of them, and then helps its neighbours. So it
runs the same tiles in every launch, and may find their operands still in its cache. Otherwise the highest goes first:
an owner waits only for higher workers, which have all been claimed, so a launch ends on any number of threads.
"""

from gemmlab.kernels.cpu import machines
from gemmlab.kernels.cpu.plan import Isa, Plan
from gemmlab.kernels.cpu.scalars import CpuScalars
from gemmlab.kernels.listing import Listing
from gemmlab.kernels.signature import ANY_N, ARGUMENTS, VECTORS

# A launch block is these 64-bit words, and then a description of each of the three arrays.
# Every argument of the signature has a word: those that are not placed here follow these.
_PLACED = (
    "a", "b", "d", "alpha", "beta", "workspace", "flags", "scratch", "trace", "dynamic", "sched_yield",
    "kernel", "workers", "pool", "array_type", "sem_wait", "sem_post", "semaphore",
    "PyEval_SaveThread", "PyEval_RestoreThread", "PyBool_FromLong", "homes",
)  # fmt: skip
LAUNCH_FIELDS = (*_PLACED, *(name for name in ARGUMENTS | VECTORS | ANY_N if name not in _PLACED))
MAX_DIMENSIONS = 4
ARRAY_FIELDS = ("dtype", "ndim", "span", *(f"{kind}{i}" for kind in ("shape", "stride") for i in range(MAX_DIMENSIONS)))
TEAM_FIELDS = ("parallel_for", "member")  # for a launch on the threads of another library
BLOCK_FIELDS = (*LAUNCH_FIELDS, *(f"{array}_{name}" for array in "abd" for name in ARRAY_FIELDS), *TEAM_FIELDS)

# A pool is a block too. Its flags are:
BUSY, JOB, UNCLAIMED, FINISHED, ASLEEP, TAKEN = range(6)  # and from TAKEN on, one for each worker
MOST_TAKEN = 256  # with more workers, clearing their flags would cost more than their small tiles can gain
POOL_FLAGS = TAKEN + MOST_TAKEN
POOL_FUNCTIONS = ("work", "serve", "share", "run")
SPINS_BEFORE_SLEEP = 8192  # a few hundred microseconds: waking a thread costs about a tenth of that

# Byte offsets in NumPy's PyArrayObject, which are part of its stable ABI.
TYPE, DATA, NDIM, SHAPE, STRIDES, DTYPE, ARRAY_FLAGS = 8, 16, 24, 32, 40, 56, 64
WRITEABLE = 0x400


def homes(plan: Plan) -> int:
    """Into how many parts the threads divide a launch's workers, or 0 if the highest must go first."""
    return 0 if plan.schedule.shares_cut_tiles or plan.schedule.workers > MOST_TAKEN else plan.threads


def write_pool(isa: Isa) -> Listing:
    """The POOL_FUNCTIONS. They call the system only through the pointers in their blocks."""
    return _with_pool(isa).code


def write_runtime(isa: Isa) -> Listing:
    """The pool, and what only Python needs: a launch straight from NumPy arrays, one on a team, and a clock."""
    ops = _with_pool(isa)
    _run_arrays(ops)
    _run_on_team(ops)
    with ops.function("gemmlab_clock"):
        ops.clock()
    return ops.code


def _with_pool(isa: Isa) -> CpuScalars:
    ops = machines.scalars(isa, "runtime", __doc__ or "", BLOCK_FIELDS)
    for write in _work, _serve, _share, _run:
        write(ops)
    return ops


def _local(name: str) -> str:
    """A label beside an exported function, for calls from within this file. Its L makes it local in Mach-O too."""
    return f"Local_{name}"


def _read(ops: CpuScalars, name: str) -> str:
    """A field of the launch that the pool is running, in a variable of its own."""
    ops.load(variable := ops.variable(f"job_{name}"), "job", 8 * LAUNCH_FIELDS.index(name))
    return variable


def _work(ops: CpuScalars) -> None:
    """work(pool, thread): run workers until none is left to claim."""
    left, worker, job = map(ops.variable, ("left", "worker", "job"))
    with ops.function("gemmlab_work", "thread", alias=_local("work")):
        again = ops.code.label("Claim")
        ops.fetch_add(left, UNCLAIMED, -1)
        with ops.when(left, ">", 0, "NoneLeft"):
            ops.acquire(job, JOB, "the launch cannot end, nor the job change, while we hold a claim")
            ops.compute(worker, left, "-", 1)
            with ops.when(_read(ops, "homes"), ">", 0, "Chosen"):
                _choose_nearest(ops, worker)
            ops.call(_read(ops, "kernel"), job, worker, "thread")
            ops.fetch_add(ops.variable("seen"), FINISHED, 1)
            ops.branch(again, left, ">", 1)


def _choose_nearest(ops: CpuScalars, worker: str) -> None:
    """The first worker from this thread's home on that nobody has taken. Our claim means that there is one."""
    flag, seen, workers = ops.variable("flag"), ops.variable("seen"), _read(ops, "workers")
    ops.compute(worker, workers, "*", "thread")
    ops.compute(worker, worker, "/", "job_homes")
    ops.compute(worker, worker, "-", 1)
    again = ops.code.label("NextFree")
    ops.compute(worker, worker, "+", 1)
    with ops.when(worker, "==", workers, "Within"):
        ops.move(worker, 0)
    ops.compute(flag, worker, "+", TAKEN)
    ops.acquire(seen, flag, "look first: adding would take the line from its owner")
    ops.branch(again, seen, "!=", 0)
    ops.fetch_add(seen, flag, 1)
    ops.branch(again, seen, "!=", 0)


def _serve(ops: CpuScalars) -> None:
    """serve(pool, thread): a pool thread's whole life."""
    patience, seen = ops.variable("patience"), ops.variable("seen")
    with ops.function("gemmlab_serve", "thread"):
        awake, work = ops.code.label("Awake"), ops.code.new_label("Work")
        ops.move(patience, SPINS_BEFORE_SLEEP)
        poll = ops.code.label("Poll")
        ops.acquire(seen, UNCLAIMED)
        ops.branch(work, seen, ">", 0)
        ops.pause()
        ops.compute(patience, patience, "-", 1)
        ops.branch(poll, patience, ">", 0)
        ops.fetch_add(seen, ASLEEP, 1)
        ops.acquire(seen, UNCLAIMED, "a launch that began just now did not count us as asleep")
        with ops.when(seen, "<=", 0, "Woken"):
            ops.call(ops.field("sem_wait"), ops.field("semaphore"), *ops.system.wait_arguments)
        ops.code.place(work)
        ops.call(_local("work"), "launch", "thread")
        ops.jump(awake)


def _share(ops: CpuScalars) -> None:
    """share(pool, launch, workers): run a launch on the pool. Returns 0, having done nothing, if it is in use."""
    seen, asleep, shared = map(ops.variable, ("seen", "asleep", "shared"))
    with ops.function("gemmlab_share", "job", "workers", alias=_local("share")):
        ops.move(shared, 0)
        ops.fetch_add(seen, BUSY, 1)
        with ops.when(seen, "==", 0, "PoolInUse"):
            ops.release(JOB, "job")
            ops.release(FINISHED, 0)
            ops.release(UNCLAIMED, "workers")
            ops.fetch_add(asleep, ASLEEP, 0, "atomic, so that it is read after the offer is visible")
            ops.compute(asleep, asleep, "min", "workers")
            with ops.when(asleep, ">", 0, "AllAwake"):
                wake = ops.code.label("Wake")
                ops.fetch_add(seen, ASLEEP, -1)
                ops.call(ops.field("sem_post"), ops.field("semaphore"), *ops.system.post_arguments)
                ops.compute(asleep, asleep, "-", 1)
                ops.branch(wake, asleep, ">", 0)
            ops.call(_local("work"), "launch", 0)
            ops.spin(FINISHED, "workers", "have the others finished?")
            _free_workers(ops)
            ops.release(BUSY, 0)
            ops.move(shared, 1)
        ops.result(shared)


def _free_workers(ops: CpuScalars) -> None:
    with ops.when(_read(ops, "homes"), ">", 0, "AllFree"):
        ops.compute(flag := ops.variable("flag"), "workers", "+", TAKEN)
        free = ops.code.label("Free")
        ops.compute(flag, flag, "-", 1)
        ops.clear(flag, "for the next launch")
        ops.branch(free, flag, ">", TAKEN)


def _run_on_team(ops: CpuScalars) -> None:
    """run_on_team(team, launch, threads): a team is a pool whose threads are another library's, such as PyTorch's.

    Two pools would take turns, each working while the other spins on the same cores. So that library's parallel loop
    calls member(first, end, team) over our thread numbers, on as many threads as it likes, and returns when all have.
    """
    with ops.function("gemmlab_member", "end", "team"):
        ops.move(thread := ops.variable("thread"), "launch", "this function's first argument is no block")
        ops.call(_local("work"), "team", thread)
    with ops.function("gemmlab_run_on_team", "job", "threads"):
        ops.move(workers := ops.variable("workers"), _read(ops, "workers"))
        ops.release(JOB, "job")
        ops.release(UNCLAIMED, workers)
        ops.call(ops.field("parallel_for"), 0, "threads", 1, ops.field("member"), "launch")
        _free_workers(ops)


def _run(ops: CpuScalars) -> None:
    """run(launch): on its pool if it has one and that is free, and otherwise on this thread alone."""
    worker = ops.variable("worker")
    with ops.function("gemmlab_run", alias=_local("run")):
        done = ops.code.new_label("Ran")
        with ops.when(ops.field("pool"), "!=", 0, "Alone"):
            ops.call(_local("share"), ops.field("pool"), "launch", ops.field("workers"))
            ops.branch(done, ops.returned, "!=", 0)
        ops.move(worker, ops.field("workers"))
        again = ops.code.label("NextWorker")
        ops.compute(worker, worker, "-", 1)
        ops.call(ops.field("kernel"), "launch", worker, 0)
        ops.branch(again, worker, ">", 0)
        ops.code.place(done)


def _run_arrays(ops: CpuScalars) -> None:
    """run_arrays(a, b, d): run on three NumPy arrays if they are laid out as described. Returns whether it did.

    It is a Python builtin, bound to the array that holds a launch block. Checking in Python, and calling through
    ctypes, would take as long as a 64×64×64 product.
    """
    value, ran, refused = ops.variable("value"), ops.variable("ran"), ops.code.new_label("Refused")
    with ops.function("gemmlab_run_arrays", "arguments"):
        ops.load("launch", "launch", DATA)
        for index, array in enumerate("abd"):
            ops.load(ops.variable(f"{array}_array"), "arguments", 8 * index)
        ops.move(ran, 0)
        for array in "abd":
            _check_array(ops, array, refused)
        ops.load(value, "d_array", ARRAY_FLAGS)
        ops.compute(value, value, "&", WRITEABLE)
        ops.branch(refused, value, "==", 0)
        for array in "ab":
            ops.compute(value, ops.field(array), "+", ops.field(f"{array}_span"))
            with ops.when(ops.field("d"), "<", value, "Apart"):
                ops.compute(value, ops.field("d"), "+", ops.field("d_span"))
                ops.branch(refused, ops.field(array), "<", value, "the output overlaps this input")
        ops.call(ops.field("PyEval_SaveThread"), note="let other Python threads run")
        ops.move(value, ops.returned)
        ops.call(_local("run"), "launch")
        ops.call(ops.field("PyEval_RestoreThread"), value)
        ops.move(ran, 1)
        ops.code.place(refused)
        ops.call(ops.field("PyBool_FromLong"), ran)


def _check_array(ops: CpuScalars, array: str, refused: str) -> None:
    value, pointer, checked = ops.variable("value"), f"{array}_array", ops.code.new_label("ArrayChecked")
    for offset, field in (TYPE, "array_type"), (DTYPE, f"{array}_dtype"), (NDIM, f"{array}_ndim"):
        ops.load(value, pointer, offset)
        if offset == NDIM:
            ops.compute(value, value, "&", 0xFFFF, "it is a C int")
        ops.branch(refused, value, "!=", ops.field(field))
    for index in range(MAX_DIMENSIONS):
        ops.branch(checked, ops.field(f"{array}_ndim"), "==", index)
        for offset, kind in (SHAPE, "shape"), (STRIDES, "stride"):
            ops.load(value, pointer, offset)
            ops.load(value, value, 8 * index)
            ops.branch(refused, value, "!=", ops.field(f"{array}_{kind}{index}"))
    ops.code.place(checked)
    ops.load(ops.field(array), pointer, DATA)
