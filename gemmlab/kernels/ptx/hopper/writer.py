"""The sm_90a kernel. After a common set-up its warps part ways, and each role runs the persistent loop for itself."""

from gemmlab.kernels.listing import Listing
from gemmlab.kernels.persistent import PersistentLoop
from gemmlab.kernels.ptx.hopper.consumer import Consumer, ConsumerOps, Exchanger, open_inbox
from gemmlab.kernels.ptx.hopper.plan import REGISTER_SPLITS, HopperPlan
from gemmlab.kernels.ptx.hopper.producer import Producer, ProducerOps, stage_ring, ticket_ring
from gemmlab.kernels.ptx.ops import Ptx


def write(plan: HopperPlan, *, traced: bool = False) -> Listing:
    rows, columns = plan.rows, plan.columns
    note = (
        f"D = alpha·op(A)·op(B) + beta·D for {plan.title}, column-major.\n"
        f"A tile is {rows.extent} rows (along {rows.axis.upper()}) by {columns.extent} columns, shared by "
        f"{plan.consumers} consumer(s). The ring has {plan.stages} stages of {plan.stage_bytes} bytes."
    )
    code = Listing("gemm", note, terminator=";")
    ops = ConsumerOps(code, plan)
    cluster = [".explicitcluster", f".reqnctapercluster {plan.cluster}"] if plan.cluster > 1 else []
    with ops.entry(*cluster):
        _set_up(ops, plan)
        producer = code.new_label("Producer")
        ops.branch(producer, "%warp", ">=", plan.layout.warps)
        with code.section("Consumers", forks=("Consumers",)):
            if plan.moves_registers:
                code("setmaxnreg.inc.sync.aligned.u32", REGISTER_SPLITS[plan.consumers][0], note="from the producer")
            consumer = (Exchanger if plan.fix_up == "cluster" else Consumer)(ops, plan)
            PersistentLoop(ops, plan.schedule, consumer, traced=traced).write()
            consumer.finish()
            code("ret")
        with code.section("Producer"):
            code.place(producer)
            _produce(ProducerOps(code, plan), plan)
    return code


def _set_up(ops: Ptx, plan: HopperPlan) -> None:
    code = ops.code
    with code.section("Set-up", forks=("Stages",)):
        if plan.cluster_m > 1:
            ops.let("rank_m", "and.b32", "%rank", 1)
        if plan.cluster_n > 1:
            ops.let("rank_n", "shr.u32", "%rank", plan.cluster_m - 1)
        for name in plan.maps:
            address = ops.let(name, "mov.u64", f"arg_{name}", kind="b64")
            code("cvta.param.u64", address, address)
        with ops.leader():
            for name in plan.maps:
                code("prefetch.tensormap", f"[%{name}]")
            stage_ring(ops, plan).create(plan.layout.warps * plan.ranks)
            if plan.schedule.mode >= 4:
                ticket_ring(ops, plan).create(plan.layout.warps)
            if plan.fix_up == "cluster":
                open_inbox(ops, plan)
            code("fence.mbarrier_init.release.cluster")
        code("bar.sync", 0)
        if plan.ranks > 1:
            ops.cluster_barrier("no peer may signal a barrier before it exists")


def _produce(ops: ProducerOps, plan: HopperPlan) -> None:
    code = ops.code
    if plan.moves_registers:
        code("setmaxnreg.dec.sync.aligned.u32", REGISTER_SPLITS[plan.consumers][1])
        code("ret", when=ops.test("idle", "%warp", ">", plan.layout.warps))
    elected = ops.register("elected", "pred")
    code("elect.sync", f"_|{elected}", -1, note="one thread is enough")
    code("ret", when=f"!{elected}")
    producer = Producer(ops, plan)
    PersistentLoop(ops, plan.schedule, producer).write()
    producer.finish()
