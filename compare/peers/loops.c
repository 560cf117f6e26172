/* The loops of loops.rs on MPI. Change both together.
 * usage: loops LOOP:BYTES... */
#include "timing.h"

enum { WINDOW = 64 };

static double *out, *in;
static int count, *counts, *starts;
static MPI_Win segment;

#include "applications.h"
#include "steps.h"

static void receive_from(int peer) { MPI_Recv(out, count, MPI_DOUBLE, peer, 0, WORLD, MPI_STATUS_IGNORE); }

static void round_trip(int from) {
    if (rank == 1) receive_from(from);
    MPI_Send(out, count, MPI_DOUBLE, 1 - rank, 0, WORLD);
    if (rank == 0) receive_from(from);
}

static void both_at_once(void) {
    MPI_Request pending[2];
    MPI_Irecv(in, count, MPI_DOUBLE, 1 - rank, 0, WORLD, &pending[0]);
    MPI_Isend(out, count, MPI_DOUBLE, 1 - rank, 0, WORLD, &pending[1]);
    MPI_Waitall(2, pending, no_statuses);
}

/* Each receive has a place of its own. A rank that only receives answers each window. */
static void pass_window(int sends, int receives) {
    MPI_Request pending[2 * WINDOW];
    int started = 0;
    for (long slot = 0; receives && slot < WINDOW; slot++)
        MPI_Irecv(in + slot * count, count, MPI_DOUBLE, 1 - rank, 0, WORLD, &pending[started++]);
    for (int slot = 0; sends && slot < WINDOW; slot++)
        MPI_Isend(out, count, MPI_DOUBLE, 1 - rank, 0, WORLD, &pending[started++]);
    MPI_Waitall(started, pending, no_statuses);
    if (!sends) MPI_Send(out, 0, MPI_DOUBLE, 1 - rank, 1, WORLD);
    if (!receives) MPI_Recv(in, 0, MPI_DOUBLE, 1 - rank, 1, WORLD, MPI_STATUS_IGNORE);
}

LOOP(two_way, 2 * WINDOW, pass_window(1, 1))
LOOP(window, WINDOW, pass_window(rank == 0, rank == 1))
LOOP(put_quiet, 1, if (rank == 0) MPI_Put(out, count, MPI_DOUBLE, 1, 0, count, MPI_DOUBLE, segment), MPI_Win_flush(1, segment))
LOOP(barrier, 1, MPI_Barrier(WORLD))
LOOP(allreduce, 1, MPI_Allreduce(MPI_IN_PLACE, out, count, MPI_DOUBLE, MPI_SUM, WORLD))
LOOP(allreduce_max_i32, 1, MPI_Allreduce(MPI_IN_PLACE, out, 2 * count, MPI_INT, MPI_MAX, WORLD))
LOOP(reduce, 1, MPI_Reduce(rank ? out : MPI_IN_PLACE, rank ? NULL : out, count, MPI_DOUBLE, MPI_SUM, 0, WORLD))
LOOP(scan, 1, MPI_Scan(MPI_IN_PLACE, out, count, MPI_DOUBLE, MPI_SUM, WORLD))
LOOP(allgather, 1, MPI_Allgather(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, WORLD))
LOOP(scatter, 1, MPI_Scatter(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, 0, WORLD))
LOOP(alltoall, 1, MPI_Alltoall(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, WORLD))
/* It is told the counts that ours has to find out. */
LOOP(alltoallv, 1, MPI_Alltoallv(out, counts, starts, MPI_DOUBLE, in, counts, starts, MPI_DOUBLE, WORLD))
LOOP(broadcast_barrier, 1, MPI_Bcast(out, count, MPI_DOUBLE, 0, WORLD); MPI_Barrier(WORLD))
LOOP(gather_barrier, 1, MPI_Gather(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, 0, WORLD); MPI_Barrier(WORLD))
LOOP(pingpong, 2, round_trip(1 - rank))
LOOP(pingpong_any, 2, round_trip(MPI_ANY_SOURCE))
LOOP(scope, 1, both_at_once())

#define NAMED(name) {#name, name}
static const struct {
    const char *name;
    Loop *run;
} loops[] = {NAMED(barrier), NAMED(allreduce), NAMED(allreduce_max_i32), NAMED(reduce), NAMED(scan), NAMED(allgather),
             NAMED(scatter), NAMED(alltoall), NAMED(alltoallv), NAMED(broadcast_barrier), NAMED(gather_barrier),
             NAMED(pingpong), NAMED(pingpong_any), NAMED(scope), NAMED(two_way), NAMED(window),
             NAMED(step_pingpong), NAMED(step_sendrecv), NAMED(step_halo), NAMED(step_alltoall),
             NAMED(step_allgather), NAMED(step_allreduce), NAMED(step_broadcast)};

static void time_puts(long bytes, int is_shared) {
    void *base;
    (is_shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(sysconf(_SC_PAGESIZE) + bytes, 1, MPI_INFO_NULL, WORLD,
                                                             &base, &segment);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, segment);
    sample(put_quiet, "put_quiet", bytes, is_shared ? "Win_allocate_shared" : "Win_allocate");
    MPI_Win_unlock_all(segment);
    MPI_Win_free(&segment);
}

static Loop *find(const char *name) {
    Loop *found = prepare_application(name, count);
    for (size_t index = 0; index < sizeof loops / sizeof *loops; index++)
        if (!strcmp(loops[index].name, name)) found = loops[index].run;
    return found;
}

/* As an application would have it: from malloc, and written once. */
static double *array(long len) {
    double *data = malloc(len * sizeof *data + 1);
    if (!data) fail("out of memory");
    write_all(data, len);
    return data;
}

static void measure(const char *name, long bytes) {
    count = bytes / sizeof(double);
    for (int peer = 0; peer < ranks; peer++) counts[peer] = count, starts[peer] = peer * count;
    Loop *loop = find(name);
    long blocks = loop == step_halo ? FACES : ranks;
    out = array(blocks * count), in = array((loop == window || loop == two_way ? WINDOW : blocks) * count);
    if (loop) sample(loop, name, bytes, "");
    else if (!strcmp(name, "put_quiet")) time_puts(bytes, 0), time_puts(bytes, 1);
    else fail("no such loop");
    free(out), free(in);
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    counts = calloc(ranks, sizeof *counts), starts = calloc(ranks, sizeof *starts);
    for (int word = 1; word < argc; word++) {
        if (!strchr(argv[word], ':')) fail("usage: loops LOOP:BYTES...");
        const char *name = strtok(argv[word], ":");
        measure(name, atol(strtok(NULL, ":")));
    }
    return MPI_Finalize();
}
