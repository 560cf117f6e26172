/* The loops of pingpong, putget, testbarrier and pipebcast on MPI.
 * usage: mpi pingpong|touch|putget|barrier|broadcast ROUNDS BYTES... */
#include "timing.h"

enum { WINDOW = 64, DATA = 0, ACKNOWLEDGEMENT = 1 };

static char *memory;
static int bytes;
static MPI_Win segment;

/* Vectors, because rustc makes them of our loop, and a C compiler at -O2 may not. */
static void read_all(void) {
    typedef unsigned char Vector __attribute__((vector_size(16), may_alias));
    Vector even = {0}, odd = {0};
    int at = 0;
    KEEP(memory);
    for (; at + 32 <= bytes; at += 32) {
        even ^= *(Vector *)(memory + at);
        odd ^= *(Vector *)(memory + at + 16);
    }
    unsigned char rest = 0;
    for (; at < bytes; at++) rest ^= memory[at];
    volatile Vector sum = even ^ odd ^ rest;
    (void)sum;
}

static inline void send_message(int touch) {
    if (touch) memset(memory, memory[0] + 1, bytes);
    MPI_Send(memory, bytes, MPI_BYTE, 1 - rank, DATA, MPI_COMM_WORLD);
}

static inline void receive_message(int touch) {
    MPI_Recv(memory, bytes, MPI_BYTE, 1 - rank, DATA, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (touch) read_all();
}

static inline void round_trip(int touch) {
    if (rank == 0) send_message(touch);
    receive_message(touch);
    if (rank == 1) send_message(touch);
}

static void round_trips(long calls) {
    while (calls--) round_trip(0);
}

static void touching_round_trips(long calls) {
    while (calls--) round_trip(1);
}

static void puts_with_flush(long calls) {
    while (calls--) {
        MPI_Put(memory, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, segment);
        MPI_Win_flush(1, segment);
    }
}

static void send_windows(long calls) {
    MPI_Request pending[WINDOW];
    while (calls--) {
        for (int slot = 0; slot < WINDOW; slot++)
            MPI_Isend(memory, bytes, MPI_BYTE, 1, DATA, MPI_COMM_WORLD, &pending[slot]);
        MPI_Waitall(WINDOW, pending, no_statuses);
        MPI_Recv(NULL, 0, MPI_BYTE, 1, ACKNOWLEDGEMENT, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

static void receive_windows(long calls) {
    MPI_Request pending[WINDOW];
    while (calls--) {
        for (long slot = 0; slot < WINDOW; slot++)
            MPI_Irecv(memory, bytes, MPI_BYTE, 0, DATA, MPI_COMM_WORLD, &pending[slot]);
        MPI_Waitall(WINDOW, pending, no_statuses);
        MPI_Send(NULL, 0, MPI_BYTE, 0, ACKNOWLEDGEMENT, MPI_COMM_WORLD);
    }
}

static void barriers(long calls) {
    while (calls--) MPI_Barrier(MPI_COMM_WORLD);
}

static void broadcasts(long calls) {
    while (calls--) {
        MPI_Bcast(memory, bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static void time_puts(long rounds, int shared) {
    void *base;
    (shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(sysconf(_SC_PAGESIZE) + bytes, 1, MPI_INFO_NULL,
                                                          MPI_COMM_WORLD, &base, &segment);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, segment);
    double ns = time_calls(rank == 0 ? puts_with_flush : idle, rounds);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_unlock_all(segment);
    MPI_Win_free(&segment);
    report("put", bytes, 0, ns, shared ? "Win_allocate_shared" : "Win_allocate");
}

static void measure(const char *test, long rounds) {
    int touch = !strcmp(test, "touch");
    if (touch || !strcmp(test, "pingpong")) {
        read_all();
        report("send_recv", bytes, 0, time_calls(touch ? touching_round_trips : round_trips, rounds) / 2, "");
    } else if (!strcmp(test, "putget")) {
        time_puts(rounds, 0);
        time_puts(rounds, 1);
        double ns = time_calls(rank == 0 ? send_windows : receive_windows, (rounds + WINDOW - 1) / WINDOW);
        report("send_nb", bytes, 0, ns / WINDOW, "");
    } else if (!strcmp(test, "barrier")) {
        report("barrier", 0, 0, time_calls(barriers, rounds), "");
    } else if (!strcmp(test, "broadcast")) {
        report("broadcast", bytes, 0, time_calls(broadcasts, rounds), "");
    } else {
        fail("no such test");
    }
}

int main(int argc, char **argv) {
    long largest = 1;
    start(&argc, &argv);
    if (argc < 4) fail("usage: mpi TEST ROUNDS BYTES...");
    for (int size = 3; size < argc; size++)
        if (atol(argv[size]) > largest) largest = atol(argv[size]);
    memory = heap(largest);
    for (int size = 3; size < argc; size++) {
        bytes = atoi(argv[size]);
        measure(argv[1], atol(argv[2]));
    }
    return MPI_Finalize();
}
