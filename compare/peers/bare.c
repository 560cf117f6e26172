/* What the hardware allows. MPI only starts the two ranks and maps their memory.
 * usage: bare pingpong:8|step_sendrecv:BYTES... or bare memcpy ROUNDS BYTES */
#include "timing.h"

enum { FLOODS = 5 };

/* The first page of a rank's shared memory. Its array follows. */
typedef struct {
    _Alignas(128) _Atomic long written;
    _Alignas(128) _Atomic long copied;
} Counts;

static char *memory[2];
static double *into;
static long bytes, page, step;

static Counts *counts_of(int owner) { return (Counts *)memory[owner]; }
static double *array_of(int owner) { return (double *)(memory[owner] + page); }

static void await(_Atomic long *count, long least) {
    while (atomic_load_explicit(count, memory_order_acquire) < least) {}
}

/* Each rank answers the other's count with the next, in the same cache line. */
LOOP(pingpong, 2, await(&counts_of(0)->written, step + rank);
     atomic_store_explicit(&counts_of(0)->written, step + rank + 1, memory_order_release); step += 2)

static void swap_by_one_copy(void) {
    await(&counts_of(1 - rank)->copied, step++);
    write_all(array_of(rank), bytes / sizeof(double));
    atomic_store_explicit(&counts_of(rank)->written, step, memory_order_release);
    await(&counts_of(1 - rank)->written, step);
    memcpy(into, array_of(1 - rank), bytes);
    atomic_store_explicit(&counts_of(rank)->copied, step, memory_order_release);
    read_all(into, bytes / sizeof(double));
}

LOOP(step_sendrecv, 1, swap_by_one_copy())

static MPI_Win share(void) {
    MPI_Win window;
    MPI_Aint length;
    int unit;
    MPI_Win_allocate_shared(bytes + 2 * page, 1, MPI_INFO_NULL, WORLD, &memory[rank], &window);
    for (int owner = 0; owner < 2; owner++) {
        MPI_Win_shared_query(window, owner, &length, &unit, &memory[owner]);
        memory[owner] += -(size_t)memory[owner] % page;
    }
    memset(memory[rank], 0, bytes + page);
    step = 0;
    MPI_Barrier(WORLD);
    return window;
}

/* After one flood that warms up, as in testalign. */
static double time_floods(char *to, const char *from, long copies) {
    double started = 0;
    for (int flood = 0; flood <= FLOODS; flood++) {
        if (flood == 1) started = now_ns();
        for (long left = copies, length = bytes; left--;) {
            memcpy(to, from, length);
            KEEP(to);
        }
    }
    return (now_ns() - started) / FLOODS / copies;
}

/* The rows of testalign, in its order. */
static void time_copies(long copies) {
    static const char *const names[3][2] = {
        {"put_bulk", "get_bulk"}, {"put_nbi_bulk", "get_nbi_bulk"}, {"put_nb_bulk", "get_nb_bulk"}};
    char *mine = heap(bytes + page);
    for (int handles = 0; handles < 3; handles++)
        for (long alignment = 1; alignment <= page; alignment *= 2)
            for (int get = 0; get < 2; get++) {
                char *from = (get ? memory[1] : mine) + alignment % page, *to = get ? mine : memory[1];
                printf("figure %s %ld %ld %.4f 0 0\n", names[handles][get], bytes, alignment, time_floods(to, from, copies));
            }
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    page = sysconf(_SC_PAGESIZE);
    if (argc == 4 && !strcmp(argv[1], "memcpy")) {
        bytes = atol(argv[3]);
        MPI_Win window = share();
        if (rank == 0) time_copies(atol(argv[2]));
        MPI_Win_free(&window);
        return MPI_Finalize();
    }
    for (int word = 1; word < argc; word++) {
        if (!strchr(argv[word], ':') || ranks != 2) fail("usage, on two ranks: bare LOOP:BYTES...");
        const char *name = strtok(argv[word], ":");
        bytes = atol(strtok(NULL, ":"));
        MPI_Win window = share();
        into = memset(malloc(bytes), FILLER, bytes);
        sample(strcmp(name, "pingpong") ? step_sendrecv : pingpong, name, bytes, "");
        free(into);
        MPI_Win_free(&window);
    }
    return MPI_Finalize();
}
