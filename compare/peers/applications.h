/* The applications of applications.rs on MPI. Change both together.
 * Each returns the mean time of its communication. Buffers are allocated before the clock starts. */

enum { BINS = 1 << 16, BLOCK = 1 << 16, DEGREE = 8, SAMPLES_PER_RANK = 64, CHUNK = 1 << 14 };

static int *sent, *sent_at, *received, *received_at;
static uint64_t *keys, *outgoing, *incoming, *bins;
static uint32_t *graph, *levels, *frontier;
static long key_count;
static void (*work)(void);

static uint64_t scramble(uint64_t x) { return (x ^ x >> 31) * 0x9e3779b97f4a7c15; }

static int by_value(const void *a, const void *b) {
    return (*(uint64_t *)a > *(uint64_t *)b) - (*(uint64_t *)a < *(uint64_t *)b);
}

static int swap_buckets(const void *buckets, MPI_Datatype type) {
    int total = 0;
    MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, WORLD);
    for (int peer = 0; peer < ranks; peer++) received_at[peer] = total, total += received[peer];
    MPI_Alltoallv(buckets, sent, sent_at, type, incoming, received, received_at, type, WORLD);
    return total;
}

static double jacobi(long width) {
    long side = width - 2, rows = (rank + 1) * side / ranks - rank * side / ranks, iterations = 0;
    double *grid = calloc((rows + 2) * width, sizeof *grid), *next = calloc((rows + 2) * width, sizeof *next);
    int up = rank ? rank - 1 : MPI_PROC_NULL, down = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    double change = 1, spent = 0;
    for (long at = 0; at < width; at++) grid[at] = next[at] = rank == 0;
    for (; change > 1e-4; iterations++) {
        change = 0;
        for (long row = 1; row <= rows; row++)
            for (long at = row * width + 1; at < (row + 1) * width - 1; at++) {
                next[at] = (grid[at - 1] + grid[at + 1] + grid[at - width] + grid[at + width]) / 4;
                double moved = __builtin_fabs(next[at] - grid[at]);
                change = moved > change ? moved : change;
            }
        /* Or the wait for the slower rank's computing would count. */
        MPI_Barrier(WORLD);
        double *old = grid, started = now_ns();
        MPI_Request pending[4];
        grid = next, next = old;
        MPI_Irecv(grid, width, MPI_DOUBLE, up, 0, WORLD, &pending[0]);
        MPI_Irecv(grid + (rows + 1) * width, width, MPI_DOUBLE, down, 0, WORLD, &pending[1]);
        MPI_Isend(grid + width, width, MPI_DOUBLE, up, 0, WORLD, &pending[2]);
        MPI_Isend(grid + rows * width, width, MPI_DOUBLE, down, 0, WORLD, &pending[3]);
        MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_DOUBLE, MPI_MAX, WORLD);
        MPI_Waitall(4, pending, no_statuses);
        spent += now_ns() - started;
    }
    free(grid), free(next);
    return spent / iterations;
}

static int first_not_below(uint64_t splitter) {
    int low = 0, high = key_count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (keys[middle] < splitter) low = middle + 1;
        else high = middle;
    }
    return low;
}

static void redistribute(void) {
    int count = 0;
    uint64_t mine[SAMPLES_PER_RANK], *samples = outgoing;
    for (long at = 0; at < key_count; at += key_count / SAMPLES_PER_RANK + 1) mine[count++] = keys[at];
    MPI_Allgather(mine, count, MPI_UINT64_T, samples, count, MPI_UINT64_T, WORLD);
    qsort(samples, count * ranks, sizeof *samples, by_value);
    for (int peer = 0; peer < ranks; peer++) sent_at[peer] = first_not_below(samples[peer * count]);
    for (int peer = 0; peer < ranks; peer++)
        sent[peer] = (peer + 1 < ranks ? sent_at[peer + 1] : key_count) - sent_at[peer];
    swap_buckets(keys, MPI_UINT64_T);
}

static void empty_buckets(int room) {
    for (int peer = 0; peer < ranks; peer++) sent[peer] = 0, sent_at[peer] = peer * room;
}

static void search(void) {
    uint32_t *buckets = (uint32_t *)outgoing, *reached = (uint32_t *)incoming;
    long count = rank == 0, total = 1;
    memset(levels, 0xff, BLOCK * sizeof *levels);
    if (rank == 0) levels[0] = frontier[0] = 0;
    for (uint32_t level = 1; total > 0; level++) {
        empty_buckets(BLOCK * DEGREE);
        for (long at = 0; at < count; at++)
            for (int edge = 0; edge < DEGREE; edge++) {
                uint32_t vertex = graph[frontier[at] * DEGREE + edge], owner = vertex / BLOCK;
                buckets[owner * BLOCK * DEGREE + sent[owner]++] = vertex;
            }
        count = 0;
        for (int at = 0, end = swap_buckets(buckets, MPI_UINT32_T); at < end; at++) {
            uint32_t index = reached[at] % BLOCK;
            if (levels[index] == UINT32_MAX) levels[index] = level, frontier[count++] = index;
        }
        MPI_Allreduce(&count, &total, 1, MPI_LONG, MPI_SUM, WORLD);
    }
}

/* A chunk at a time, so that the buckets stay in the cache. All ranks have as many keys. */
static void histogram(void) {
    for (long first = 0; first < key_count; first += CHUNK) {
        long end = first + CHUNK < key_count ? first + CHUNK : key_count;
        empty_buckets(CHUNK);
        for (long at = first; at < end; at++) {
            uint64_t key = keys[at], owner = key / BINS;
            outgoing[owner * CHUNK + sent[owner]++] = key;
        }
        for (int at = 0, total = swap_buckets(outgoing, MPI_UINT64_T); at < total; at++) bins[incoming[at] % BINS]++;
    }
}

static double solves(long rounds) {
    double spent = 0;
    for (long round = 0; round < rounds; round++) spent += jacobi(key_count);
    return spent / rounds;
}

/* Times the work from a barrier, and not what prepares it. */
static double repeat(long rounds) {
    double spent = 0;
    for (long round = 0; round < rounds; round++) {
        /* As the sorts before and after would, this leaves both in this core's cache. */
        for (long at = 0; work == redistribute && at < key_count; at++) {
            volatile uint64_t *key = &keys[at], *arrived = &incoming[at];
            *key = *key, *arrived = *arrived;
        }
        MPI_Barrier(WORLD);
        double started = now_ns();
        work();
        spent += now_ns() - started;
    }
    return spent / rounds;
}

/* Null if there is no such application. */
static Loop *prepare_application(const char *name, long words) {
    key_count = words;
    if (!strcmp(name, "jacobi")) return solves;
    if (strcmp(name, "sample_sort") && strcmp(name, "breadth_first") && strcmp(name, "histogram")) return NULL;
    long room = ranks * (words + BLOCK * DEGREE) * sizeof(uint64_t);
    sent = calloc(4 * ranks, sizeof *sent), sent_at = sent + ranks;
    received = sent_at + ranks, received_at = received + ranks;
    keys = (uint64_t *)heap(room), outgoing = (uint64_t *)heap(room), incoming = (uint64_t *)heap(room);
    for (long at = 0; at < words; at++) keys[at] = scramble(scramble(rank * words + at));
    if (!strcmp(name, "sample_sort")) {
        qsort(keys, words, sizeof *keys, by_value);
        return work = redistribute, repeat;
    }
    if (!strcmp(name, "histogram")) {
        bins = calloc(BINS, sizeof *bins);
        for (long at = 0; at < words; at++) keys[at] = (keys[at] >> 32) % (ranks * BINS);
        return work = histogram, repeat;
    }
    graph = (uint32_t *)keys, levels = calloc(2 * BLOCK, sizeof *levels), frontier = levels + BLOCK;
    for (long at = 0; at < BLOCK * DEGREE; at++)
        graph[at] = (scramble(scramble((long)rank * BLOCK * DEGREE + at + 1)) >> 32) % (ranks * BLOCK);
    return work = search, repeat;
}
