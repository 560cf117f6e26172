/* Loops that follow the published method of OSU's benchmarks, on two ranks.
 * usage: osu BYTES ROUNDS. It prints each name with its nanoseconds for one operation. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
enum { WINDOW = 64 };

static int rank, peer, bytes, rounds;
static char *out, *in;
static MPI_Win window;

static void report(const char *name, double seconds, int operations) {
    if (rank == 0) printf("%s %.1f\n", name, 1e9 * seconds / operations);
}

/* A tenth as many calls warm up. One call makes so many operations. */
#define TIME(name, calls, operations, call) \
    do { \
        double start = 0; \
        MPI_Barrier(WORLD); \
        for (int round = -(calls) / 10 - 1; round < (calls); round++) { \
            if (round == 0) start = MPI_Wtime(); \
            call; \
        } \
        report(name, MPI_Wtime() - start, (calls) * (operations)); \
    } while (0)

/* Each rank times each call, a barrier follows, and the ranks are averaged. */
#define TIME_APART(name, call) \
    do { \
        double total = 0; \
        for (int round = -rounds / 10; round < rounds; round++) { \
            double start = MPI_Wtime(); \
            call; \
            if (round >= 0) total += MPI_Wtime() - start; \
            MPI_Barrier(WORLD); \
        } \
        MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_DOUBLE, MPI_SUM, WORLD); \
        report(name, total, 2 * rounds); \
    } while (0)

static void round_trip(void) {
    if (rank == 0) MPI_Send(out, bytes, MPI_BYTE, peer, 0, WORLD);
    MPI_Recv(in, bytes, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(out, bytes, MPI_BYTE, peer, 0, WORLD);
}

/* All messages come from one buffer, and go into one. */
static void messages(int sends, int receives) {
    MPI_Request pending[2 * WINDOW];
    MPI_Status statuses[2 * WINDOW];
    int count = 0;
    for (int at = 0; receives && at < WINDOW; at++) MPI_Irecv(in, bytes, MPI_BYTE, peer, 0, WORLD, &pending[count++]);
    for (int at = 0; sends && at < WINDOW; at++) MPI_Isend(out, bytes, MPI_BYTE, peer, 0, WORLD, &pending[count++]);
    MPI_Waitall(count, pending, statuses);
    if (!sends) MPI_Send(out, 1, MPI_BYTE, peer, 1, WORLD);
    if (!receives) MPI_Recv(in, 1, MPI_BYTE, peer, 1, WORLD, MPI_STATUS_IGNORE);
}

/* Each has a place of its own at both ends. */
static void one_sided(int puts, long count) {
    if (rank != 0) return;
    for (long at = 0; at < count * bytes; at += bytes) {
        if (puts) MPI_Put(out + at, bytes, MPI_BYTE, peer, at, bytes, MPI_BYTE, window);
        else MPI_Get(in + at, bytes, MPI_BYTE, peer, at, bytes, MPI_BYTE, window);
    }
    MPI_Win_flush(peer, window);
}

static void fetch_add(void) {
    if (rank != 0) return;
    MPI_Fetch_and_op(out, in, MPI_UINT64_T, peer, 0, MPI_SUM, window);
    MPI_Win_flush(peer, window);
}

int main(int argc, char **argv) {
    char *exposed;
    int level;
    /* As the runtime starts it, so that MPI takes the same locks for both. */
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(WORLD, &rank);
    peer = 1 - rank, bytes = atoi(argv[1]), rounds = atoi(argv[2]);
    long all = (long)WINDOW * bytes;
    int windows = rounds / WINDOW;
    if (posix_memalign((void **)&out, 4096, all) || posix_memalign((void **)&in, 4096, all)) return 1;
    memset(out, 1, all), memset(in, 1, all);

    TIME("osu_latency", rounds, 2, round_trip());
    TIME("osu_bw", windows, WINDOW, messages(rank == 0, rank == 1));
    TIME("osu_mbw_mr", windows, WINDOW, messages(rank == 0, rank == 1));
    TIME("osu_bibw", windows, 2 * WINDOW, messages(1, 1));
    TIME("osu_barrier", rounds, 1, MPI_Barrier(WORLD));
    TIME_APART("osu_bcast", MPI_Bcast(out, bytes, MPI_BYTE, 0, WORLD));
    TIME_APART("osu_allreduce", MPI_Allreduce(out, in, bytes / 8, MPI_DOUBLE, MPI_SUM, WORLD));
    TIME_APART("osu_alltoall", MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, WORLD));

    MPI_Win_allocate(all, 1, MPI_INFO_NULL, WORLD, &exposed, &window);
    memset(exposed, 1, all);
    MPI_Win_lock_all(0, window);
    TIME("osu_put_latency", rounds, 1, one_sided(1, 1));
    TIME("osu_get_latency", rounds, 1, one_sided(0, 1));
    TIME("osu_put_bw", windows, WINDOW, one_sided(1, WINDOW));
    TIME("osu_get_bw", windows, WINDOW, one_sided(0, WINDOW));
    TIME("osu_fop_latency", rounds, 1, fetch_add());
    MPI_Barrier(WORLD);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
