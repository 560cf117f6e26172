/* The loops of loops.rs on MPI. Change both together.
 * usage: loops ROUNDS LOOP:BYTES... */
#include "timing.h"

#define WORLD MPI_COMM_WORLD
#include "applications.h"

#define LOOP(name, body) \
    static void name(long calls) { \
        while (calls--) { body; } \
    }

enum { WINDOW = 64 };

static double *out, *in;
static int count, *counts, *starts;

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

/* A round of programs/netload/flows.rs, between two ranks. */
static void window(int sends, int receives) {
    MPI_Request pending[2 * WINDOW];
    int started = 0;
    for (int slot = 0; receives && slot < WINDOW; slot++)
        MPI_Irecv(in, count, MPI_DOUBLE, 1 - rank, 0, WORLD, &pending[started++]);
    for (int slot = 0; sends && slot < WINDOW; slot++)
        MPI_Isend(out, count, MPI_DOUBLE, 1 - rank, 0, WORLD, &pending[started++]);
    MPI_Waitall(started, pending, no_statuses);
    if (!sends) MPI_Send(out, 0, MPI_DOUBLE, 1 - rank, 1, WORLD);
    if (!receives) MPI_Recv(in, 0, MPI_DOUBLE, 1 - rank, 1, WORLD, MPI_STATUS_IGNORE);
}

LOOP(two_way, window(1, 1))
LOOP(many_pairs, window(rank == 0, rank == 1))
LOOP(allreduce, MPI_Allreduce(MPI_IN_PLACE, out, count, MPI_DOUBLE, MPI_SUM, WORLD))
LOOP(allreduce_max_i32, MPI_Allreduce(MPI_IN_PLACE, out, 2 * count, MPI_INT, MPI_MAX, WORLD))
LOOP(reduce, MPI_Reduce(rank ? out : MPI_IN_PLACE, rank ? NULL : out, count, MPI_DOUBLE, MPI_SUM, 0, WORLD))
LOOP(scan, MPI_Scan(MPI_IN_PLACE, out, count, MPI_DOUBLE, MPI_SUM, WORLD))
LOOP(allgather, MPI_Allgather(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, WORLD))
LOOP(scatter, MPI_Scatter(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, 0, WORLD))
LOOP(alltoall, MPI_Alltoall(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, WORLD))
/* It is told the counts that ours has to find out. */
LOOP(alltoallv, MPI_Alltoallv(out, counts, starts, MPI_DOUBLE, in, counts, starts, MPI_DOUBLE, WORLD))
LOOP(broadcast_barrier, MPI_Bcast(out, count, MPI_DOUBLE, 0, WORLD); MPI_Barrier(WORLD))
LOOP(gather_barrier, MPI_Gather(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, 0, WORLD); MPI_Barrier(WORLD))
LOOP(round_trip_named, round_trip(1 - rank))
LOOP(round_trip_any, round_trip(MPI_ANY_SOURCE))
LOOP(scope, both_at_once())

#define NAMED(name) {#name, name}
static const struct {
    const char *name;
    Loop *run;
} loops[] = {NAMED(allreduce), NAMED(allreduce_max_i32), NAMED(reduce), NAMED(scan), NAMED(allgather),
             NAMED(scatter), NAMED(alltoall), NAMED(alltoallv), NAMED(broadcast_barrier), NAMED(gather_barrier),
             NAMED(round_trip_named), NAMED(round_trip_any), NAMED(scope), NAMED(two_way), NAMED(many_pairs)};

static double time_loop(const char *name, long bytes, long rounds) {
    size_t index = 0;
    while (strcmp(loops[index].name, name))
        if (++index == sizeof loops / sizeof *loops) fail("no such loop");
    count = bytes / sizeof(double);
    for (int peer = 0; peer < ranks; peer++) counts[peer] = count, starts[peer] = peer * count;
    int messages = loops[index].run == two_way ? 2 * WINDOW : loops[index].run == many_pairs ? WINDOW : 1;
    return time_calls(loops[index].run, rounds) / messages;
}

static void measure(const char *name, long bytes, long rounds) {
    double ns = time_application(name, rounds, bytes / sizeof(double));
    if (ns < 0) ns = time_loop(name, bytes, rounds);
    MPI_Allreduce(MPI_IN_PLACE, &ns, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    report(name, bytes, 0, ns, "");
}

int main(int argc, char **argv) {
    long largest = 1;
    start(&argc, &argv);
    for (int word = 2; word < argc; word++) {
        if (!strchr(argv[word], ':')) fail("usage: loops ROUNDS LOOP:BYTES...");
        if (atol(strchr(argv[word], ':') + 1) > largest) largest = atol(strchr(argv[word], ':') + 1);
    }
    out = (double *)heap(ranks * largest), in = (double *)heap(ranks * largest);
    counts = calloc(ranks, sizeof *counts), starts = calloc(ranks, sizeof *starts);
    for (int word = 2; word < argc; word++) {
        const char *name = strtok(argv[word], ":");
        measure(name, atol(strtok(NULL, ":")), atol(argv[1]));
    }
    return MPI_Finalize();
}
