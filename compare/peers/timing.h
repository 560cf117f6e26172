/* The warm-up, batches and statistic of programs/common/timing.rs. Change both together. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WARM_UP_NS 2e6
#define WARM_UP_LIMIT_NS 1e8
enum { MIN_WARM_UP_STEPS = 3, MAX_WARM_UP_STEPS = 24, CLOCK_READS_PER_SAMPLE = 256, FLOODS = 5, FILLER = 1 };

/* Makes so many calls. Each experiment has its own loop, so no call goes through a pointer. */
typedef void Loop(long calls);

/* Makes the optimiser assume that the memory behind a pointer is read and written. */
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

static int rank, ranks;

/* MPICH's MPI_STATUSES_IGNORE is a pointer that GCC takes for an array of no elements. */
static MPI_Status *volatile __attribute__((unused)) no_statuses = MPI_STATUSES_IGNORE;

static inline void fail(const char *why) {
    fprintf(stderr, "rank %d: %s\n", rank, why);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static inline void start(int *argc, char ***argv) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, neighbours;
    MPI_Comm host;
    MPI_Init(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &neighbours);
    MPI_Comm_free(&host);
    if (ranks < 2 || neighbours != ranks)
        fail("needs two or more ranks on one host. Is the launcher this MPI's own?");
    MPI_Get_library_version(version, &length);
    if (rank == 0) printf("version %.*s\n", (int)strcspn(version, ",\n"), version);
}

static inline void report(const char *operation, long bytes, long alignment, double ns, const char *variant) {
    if (rank == 0) printf("figure %s %ld %ld %.4f %s\n", operation, bytes, alignment, ns, variant);
}

/* Page-aligned, with every page present. */
static inline char *heap(long bytes) {
    long page = sysconf(_SC_PAGESIZE);
    char *padded = malloc(bytes + page);
    if (!padded) fail("out of memory");
    return memset(padded + -(size_t)padded % page, FILLER, bytes);
}

static inline double now_ns(void) {
    struct timespec time;
    static time_t epoch;
    clock_gettime(CLOCK_MONOTONIC, &time);
    if (!epoch) epoch = time.tv_sec;
    return (time.tv_sec - epoch) * 1e9 + time.tv_nsec;
}

static inline double clock_step_ns(void) {
    enum { READS = 1000 };
    static double step;
    if (step == 0) {
        struct timespec resolution;
        double started = now_ns();
        for (int read = 0; read < READS; read++) now_ns();
        step = (now_ns() - started) / READS;
        clock_getres(CLOCK_MONOTONIC, &resolution);
        if (step < resolution.tv_nsec) step = resolution.tv_nsec;
    }
    return step;
}

static inline double elapsed_ns(Loop *loop, long calls) {
    double started = now_ns();
    loop(calls);
    return now_ns() - started;
}

/* Doubles the calls until some rank has had enough. Returns the best time of a call. */
static inline double warm_up(Loop *loop) {
    double best = 1e300, spent = 0;
    int enough = 0;
    for (int step = 1; step <= MAX_WARM_UP_STEPS && !enough; step++) {
        long calls = 1L << (step - 1);
        double elapsed = elapsed_ns(loop, calls);
        spent += elapsed;
        if (elapsed / calls < best) best = elapsed / calls;
        enough = (step >= MIN_WARM_UP_STEPS && best * 2 * calls >= WARM_UP_NS) || spent >= WARM_UP_LIMIT_NS;
        MPI_Allreduce(MPI_IN_PLACE, &enough, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    }
    return best;
}

static inline double sample(Loop *loop, long rounds, long batch) {
    double total = 0;
    for (long left = rounds, calls; left > 0; left -= calls) {
        calls = left / 2 < batch ? left : batch;
        total += elapsed_ns(loop, calls);
    }
    return total / rounds;
}

/* Collective: the mean time of a call. */
static inline double time_calls(Loop *loop, long rounds) {
    double sample_ns = CLOCK_READS_PER_SAMPLE * clock_step_ns(), call_ns = warm_up(loop);
    long batch = 1;
    while (batch < rounds && batch * call_ns < sample_ns) batch *= 2;
    loop(1);
    return sample(loop, rounds, batch);
}

/* Collective: the mean time of a flood. */
static inline double time_floods(Loop *loop) {
    warm_up(loop);
    return sample(loop, FLOODS, 1);
}

static inline void idle(long calls) { (void)calls; }
