/* The warm-up, samples and probes of timing.rs. Change both together. */
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define SAMPLE_NS 2e6
enum { SAMPLES = 5, PROBE_BLOCKS = 3, PROBE_ROUND_TRIPS = 30, PROBE_WORDS = 512, WORDS_PER_LINE = 8, FILLER = 1 };

/* Makes so many calls, and returns the nanoseconds of each. */
typedef double Loop(long calls);

/* Each experiment has its own loop, so no call goes through a pointer. */
#define LOOP(name, messages, ...) \
    static double name(long calls) { \
        double started = now_ns(); \
        for (long left = calls; left > 0; left--) { __VA_ARGS__; } \
        return (now_ns() - started) / calls / (messages); \
    }

/* Makes the optimiser assume that the memory behind a pointer is read and written. */
#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

static int rank, ranks;
/* Null where ranks share cores. */
static _Atomic uint64_t *probe;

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
    int level;
    if (getenv("COMPARE_FUNNELED")) MPI_Init_thread(argc, argv, MPI_THREAD_FUNNELED, &level);
    else MPI_Init(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &neighbours);
    MPI_Comm_free(&host);
    if (ranks < 2 || neighbours != ranks)
        fail("needs two or more ranks on one host. Is the launcher this MPI's own?");
    MPI_Get_library_version(version, &length);
    if (rank == 0) printf("version %.*s\n", (int)strcspn(version, ",\n"), version);
    if (getenv("COMPARE_PAGE")) {
        probe = mmap(NULL, PROBE_WORDS * sizeof *probe, PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("COMPARE_PAGE"), O_RDWR), 0);
        if (probe == MAP_FAILED) fail("cannot map the file that COMPARE_PAGE names");
    }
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

/* Collective: the nanoseconds in which one rank takes 64 bare cache lines from the other. */
static inline double distance(void) {
    double least = 1e300;
    MPI_Barrier(WORLD);
    if (!probe) return 0;
    for (int block = 0; block < PROBE_BLOCKS; block++) {
        double started = now_ns();
        for (int trip = 0; trip < PROBE_ROUND_TRIPS; trip++) {
            while (atomic_load_explicit(probe, memory_order_acquire) != (uint64_t)rank) {}
            for (int word = WORDS_PER_LINE; word < PROBE_WORDS; word += WORDS_PER_LINE)
                atomic_store_explicit(probe + word, rank, memory_order_relaxed);
            atomic_store_explicit(probe, 1 - rank, memory_order_release);
        }
        double ns = (now_ns() - started) / (2 * PROBE_ROUND_TRIPS);
        if (ns < least) least = ns;
    }
    return least;
}

static inline double greatest(double value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return value;
}

/* Collective. */
static inline void sample(Loop *loop, const char *name, long bytes, const char *variant) {
    long calls = 1;
    loop(calls);
    for (;; calls *= 2) {
        double started = now_ns();
        loop(calls);
        if (greatest(now_ns() - started) >= SAMPLE_NS) break;
    }
    double before = distance();
    for (int taken = 0; taken < SAMPLES; taken++) {
        double ns = greatest(loop(calls)), after = distance();
        if (rank == 0) printf("figure %s %ld 0 %.4f %.1f %.1f %s\n", name, bytes, ns, before, after, variant);
        before = after;
    }
}

/* Vectors, because rustc makes them of our loops, and a C compiler at -O2 may not. */
typedef uint64_t Vector __attribute__((vector_size(16), may_alias, aligned(8)));

static __attribute__((noinline, unused)) void write_all(double *data, long count) {
    typedef double Pair __attribute__((vector_size(16), may_alias, aligned(8)));
    long at = 0;
    for (; at + 4 <= count; at += 4) *(Pair *)(data + at) = (Pair){1, 1}, *(Pair *)(data + at + 2) = (Pair){1, 1};
    for (; at < count; at++) data[at] = 1;
}

static __attribute__((noinline, unused)) void read_all(const double *data, long count) {
    Vector even = {0}, odd = {0};
    long at = 0;
    for (; at + 4 <= count; at += 4) even ^= *(Vector *)(data + at), odd ^= *(Vector *)(data + at + 2);
    for (; at < count; at++) even[0] ^= data[at] == 0;
    volatile Vector bits = even ^ odd;
    (void)bits;
}
