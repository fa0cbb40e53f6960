"""PTX's scalar operations. Registers are virtual, so each has a name, and ptxas decides where it lives."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from textwrap import wrap

from gemmlab.kernels.listing import Listing
from gemmlab.kernels.ptx.plan import WARP, GpuPlan
from gemmlab.kernels.scalars import Operator, Scalars, Value, reciprocal
from gemmlab.kernels.schedule import FLAG_BYTES
from gemmlab.kernels.signature import ANY_N, ARGUMENTS, POINTER, VECTORS
from gemmlab.kernels.tile import ROW_BYTES

MAP_BYTES, MAP_ALIGNMENT = 128, 64  # of a tensor map
OPCODES = {
    "+": "add.s32", "-": "sub.s32", "*": "mul.lo.s32", "/": "div.u32", "%": "rem.u32", "&": "and.b32", "min": "min.s32",
}  # fmt: skip
TESTS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
MAILBOX_BYTES = 16  # at the end of shared memory: a word for broadcasts, and one for tickets
SUMMING_BARRIER = 1  # barrier 0 is the whole workgroup's


def at(base: str, offset: int = 0) -> str:
    return f"[{base} + {offset}]" if offset else f"[{base}]"


def braces(registers: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, registers)) + "}"


def _parameter_type(name: str) -> str:
    kind = (ARGUMENTS | VECTORS | ANY_N)[name].type
    return "u64" if kind == POINTER else kind


class Ptx(Scalars):
    """For the threads that hold sums, which are the first of the workgroup. Its leader is thread 0."""

    def __init__(self, code: Listing, plan: GpuPlan) -> None:
        super().__init__(code)
        self.plan = plan

    # Registers

    def register(self, name: str, kind: str = "b32") -> str:
        self.code.registers.setdefault(f"%{name}", kind)
        return f"%{name}"

    def array(self, name: str, count: int, kind: str) -> list[str]:
        self.code.registers.setdefault(f"%{name}<{count}>", kind)
        return [f"%{name}{index}" for index in range(count)]

    def variable(self, name: str) -> str:
        return self.register(name)

    def let(self, name: str, op: str, *operands: object, kind: str = "b32", note: str = "", when: str = "") -> str:
        """An instruction whose result goes to the register of this name."""
        self.code(op, self.register(name, kind), *operands, note=note, when=when)
        return f"%{name}"

    def test(self, name: str, a: Value, comparison: str, b: Value, also: str = "", note: str = "") -> str:
        """A predicate: the comparison holds, and so does `also`."""
        if also:
            return self.let(name, f"setp.{TESTS[comparison]}.and.s32", a, b, also, kind="pred", note=note)
        return self.let(name, f"setp.{TESTS[comparison]}.s32", a, b, kind="pred", note=note)

    def parameter(self, name: str) -> str:
        kind = _parameter_type(name)
        return self.let(name, f"ld.param.{kind}", f"[arg_{name}]", kind="f32" if kind == "f32" else f"b{kind[1:]}")

    def pointer(self, name: str, base: str, *terms: tuple[str, int], note: str = "") -> str:
        """`base` plus each index times its stride in bytes, in 64 bits."""
        for index, stride in terms:
            if stride < 2**31:
                base = self.let(name, "mad.wide.s32", index, stride, base, kind="b64", note=note)
            else:
                wide = self.let("wide", "cvt.s64.s32", index, kind="b64")
                base = self.let(name, "mad.lo.s64", wide, stride, base, kind="b64", note=note)
        return base

    @contextmanager
    def entry(self, *directives: str) -> Iterator[None]:
        """The kernel's frame. Inside it, `thread`, `warp`, `lane`, `worker` and `shared` are set."""
        code, plan = self.code, self.plan
        grid = f"{plan.workgroups} workgroups"
        if plan.schedule.any_n and not plan.schedule.mode:
            grid = f"{plan.workgroups // plan.schedule.tiles_n} workgroups for every {plan.tile[1]} of n,"
        with code.section("Entry", f"Launch {grid} with {plan.shared_bytes} bytes of shared memory."):
            version = "8.1" if plan.fix_up == "cluster" else "8.0"  # for st.async; older drivers take the rest
            for text in f".version {version}", f".target {plan.gpu.arch}", ".address_size 64":
                code.directive(text)
            code.directive(".extern .shared .align 1024 .b8 shared_memory[];")
            code.directive(".visible .entry gemm(")
            declared = [f".align {MAP_ALIGNMENT} .b8 arg_{name}[{MAP_BYTES}]" for name in plan.maps]
            declared += [f".{_parameter_type(name)} arg_{name}" for name in plan.arguments]
            for text in declared:
                code.directive(f"    .param {text}{')' if text is declared[-1] else ','}")
            for text in f".maxntid {plan.threads}", f".minnctapersm {plan.occupancy}", *directives, "{":
                code.directive(text)
        with code.section("Registers") as declarations:
            pass
        self._identify()
        yield
        with code.section("Return"):
            code("ret")
            code.directive("}")
        names = defaultdict(list)
        for name, kind in code.registers.items():
            names[kind].append(name)
        with code.reopen(declarations):
            for kind, group in names.items():
                for line in wrap(", ".join(group), 100):
                    code.directive(f"    .reg .{kind:<4} {line.rstrip(',')};")

    def _identify(self) -> None:
        plan = self.plan
        with self.code.section("Who am I"):
            thread = self.let("thread", "mov.u32", "%tid.x")
            self.let("lane", "and.b32", thread, WARP - 1)
            warp = self.let("warp", "shr.u32", thread, 5)
            self.code("shfl.sync.idx.b32", warp, warp, 0, 31, -1, note="shows ptxas that it is uniform in the warp")
            self.test("is_leader", thread, "==", 0)
            self.let("shared", "mov.u32", "shared_memory")
            worker = self.let("worker", "mov.u32", "%clusterid.x" if plan.ranks > 1 else "%ctaid.x")
            if plan.schedule.has_static:
                self.compute(worker, plan.schedule.grid - 1, "-", worker, "those that others wait for start first")
            if plan.ranks > 1:
                self.let("rank", "mov.u32", "%cluster_ctarank")
            if plan.schedule.mode == 5:
                self.parameter("dynamic")
            if plan.schedule.any_n:
                tiles_n = self.let("tiles_n", "add.s32", self.parameter("n"), plan.tile[1] - 1)
                self.compute(tiles_n, tiles_n, "/", plan.tile[1])

    def mailbox(self, word: int) -> str:
        return at("%shared", self.plan.shared_bytes - MAILBOX_BYTES + 4 * word)

    # Arithmetic and branches

    def move(self, to: str, value: Value, note: str = "") -> None:
        self.code("mov.b32", to, value, note=note)

    def arithmetic(self, to: str, a: Value, operator: Operator, b: Value, note: str) -> None:
        if operator in "/%" and isinstance(b, int):
            self._by_constant(to, a, operator, b, note)
        else:
            self.code(OPCODES[operator], to, a, b, note=note)

    def _by_constant(self, to: str, a: Value, operator: Operator, divisor: int, note: str) -> None:
        """ptxas would divide by way of a floating-point reciprocal, in a dozen instructions even for 2."""
        code = self.code
        if divisor.bit_count() == 1:
            op, operand = ("shr.u32", divisor.bit_length() - 1) if operator == "/" else ("and.b32", divisor - 1)
            code(op, to, a, operand, note=note)
            return
        factor, shift = reciprocal(divisor)
        quotient = self.let("quotient", "mul.hi.u32", a, hex(factor), note=f"divide by {divisor}")
        if operator == "/":
            code("shr.u32", to, quotient, shift, note=note)
        else:
            code("shr.u32", quotient, quotient, shift)
            code("mad.lo.s32", to, quotient, -divisor, a, note=note)

    def branch(self, label: str, a: Value, comparison: str, b: Value, note: str = "") -> None:
        self.code("bra", label, when=self.test("taken", a, comparison, b), note=note)

    def jump(self, label: str, note: str = "") -> None:
        self.code("bra", label, note=note)

    @contextmanager
    def only(self, predicate: str, otherwise: str, note: str = "") -> Iterator[None]:
        """Code for the threads whose predicate holds."""
        label = self.code.new_label(otherwise)
        self.code("bra", label, when=f"!{predicate}", note=note)
        yield
        self.code.place(label)

    # Flags. Each workgroup of a cluster has its own set.

    def _flag(self, flag: Value) -> str:
        plan, stride = self.plan, FLAG_BYTES
        own = [("%rank", plan.schedule.flags * FLAG_BYTES)] if plan.ranks > 1 else []
        if own and plan.schedule.any_n:  # the sets' length depends on n, so they are interleaved
            own, stride = [("%rank", FLAG_BYTES)], plan.ranks * FLAG_BYTES
        flags = self.pointer("flag_address", self.parameter("flags"), *own)
        if isinstance(flag, int):
            return at(flags, flag * stride)
        return at(self.pointer("flag_address", flags, (flag, stride)))

    def fetch_add(self, old: str, flag: Value, amount: Value, note: str = "") -> None:
        self.code("atom.acq_rel.gpu.global.add.s32", old, self._flag(flag), amount, note=note)

    def tally(self, old: str, flag: Value, note: str = "") -> None:
        self.code("atom.relaxed.gpu.global.add.s32", old, self._flag(flag), 1, note=note)

    def release(self, flag: Value, value: Value, note: str = "") -> None:
        self.code("st.release.gpu.global.b32", self._flag(flag), value, note=note)

    def clear(self, flag: Value, note: str = "") -> None:
        self.code("st.relaxed.gpu.global.b32", self._flag(flag), 0, note=note)

    def acquire(self, to: str, flag: Value, note: str = "") -> None:
        self.code("ld.acquire.gpu.global.b32", to, self._flag(flag), note=note)

    def pause(self) -> None:
        """Nothing: a poll takes a trip to the L2 cache, during which other warps run."""

    def record(self, row: str, values: Sequence[Value]) -> None:
        first = self.test("first_rank", "%rank", "==", 0) if self.plan.ranks > 1 else ""
        address = self.pointer("trace_address", self.parameter("trace"), (row, ROW_BYTES))
        for index, value in enumerate((*values, self.let("unit", "mov.u32", "%smid"))):
            self.code("st.global.b32", at(address, 8 * index), value, when=first)
        now = self.let("now", "mov.u64", "%globaltimer", kind="b64", note="nanoseconds")
        self.code("st.global.b64", at(address, ROW_BYTES - 8), now, when=first)

    # Threads

    @contextmanager
    def leader(self) -> Iterator[None]:
        with self.only("%is_leader", "LeaderDone"):
            yield

    def barrier(self) -> None:
        self.code("bar.sync", SUMMING_BARRIER, self.plan.layout.threads)

    def cluster_barrier(self, note: str = "") -> None:
        self.code("barrier.cluster.arrive.relaxed", note=note)
        self.code("barrier.cluster.wait")

    def broadcast(self, variable: str) -> None:
        self.code("st.shared.b32", self.mailbox(0), variable, when="%is_leader")
        self.barrier()
        self.code("ld.shared.b32", variable, self.mailbox(0))
        self.barrier()
