/* What the hardware allows. MPI only starts the two ranks and maps their memory.
 * usage: bare line|memcpy ROUNDS BYTES */
#include "timing.h"
#include <stdatomic.h>

static _Atomic long *line;
static char *from, *to;
static long bytes, copies;

/* Each rank answers the other's count with the next, in the same cache line. */
static void exchanges(long calls) {
    static long turn;
    for (; calls--; turn += 2) {
        while (atomic_load_explicit(line, memory_order_acquire) != turn + rank) {}
        atomic_store_explicit(line, turn + rank + 1, memory_order_release);
    }
}

static void floods(long calls) {
    char *source = from, *target = to;
    for (long left = calls * copies, length = bytes; left--;) {
        memcpy(target, source, length);
        KEEP(target);
    }
}

/* The rows of testalign, in its order. */
static void time_copies(char *shared, long page) {
    static const char *const names[3][2] = {
        {"put_bulk", "get_bulk"}, {"put_nbi_bulk", "get_nbi_bulk"}, {"put_nb_bulk", "get_nb_bulk"}};
    char *mine = heap(bytes + page);
    for (int handles = 0; handles < 3; handles++)
        for (long alignment = 1; alignment <= page; alignment *= 2)
            for (int get = 0; get < 2; get++) {
                from = (get ? shared : mine) + alignment % page;
                to = get ? mine : shared;
                report(names[handles][get], bytes, alignment, time_floods(rank ? idle : floods) / copies, "");
                MPI_Barrier(MPI_COMM_WORLD);
            }
}

int main(int argc, char **argv) {
    long page = sysconf(_SC_PAGESIZE);
    char *shared;
    int unit;
    MPI_Aint length;
    MPI_Win window;
    start(&argc, &argv);
    if (argc < 4 || ranks != 2) fail("usage, on two ranks: bare line|memcpy ROUNDS BYTES");
    copies = atol(argv[2]);
    bytes = atol(argv[3]);

    MPI_Win_allocate_shared(rank * (bytes + 2 * page), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &shared, &window);
    MPI_Win_shared_query(window, 1, &length, &unit, &shared);
    shared += -(size_t)shared % page;
    if (rank == 1) memset(shared, 0, bytes + page);
    MPI_Barrier(MPI_COMM_WORLD);

    line = (_Atomic long *)shared;
    if (!strcmp(argv[1], "line"))
        report("send_recv", sizeof *line, 0, time_calls(exchanges, atol(argv[2])) / 2, "");
    else
        time_copies(shared, page);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
