/* The steps of steps.rs on MPI. Change both together. */
enum { FACES = 6 };

static void pass(int sender) {
    if (rank == sender) {
        write_all(out, count);
        MPI_Send(out, count, MPI_DOUBLE, 1 - rank, 0, WORLD);
    } else {
        MPI_Recv(out, count, MPI_DOUBLE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
        read_all(out, count);
    }
}

static void swap_faces(void) {
    MPI_Request pending[2 * FACES];
    for (long face = 0; face < FACES; face++)
        MPI_Irecv(in + face * count, count, MPI_DOUBLE, 1 - rank, face, WORLD, &pending[face]);
    for (long face = 0; face < FACES; face++)
        MPI_Isend(out + face * count, count, MPI_DOUBLE, 1 - rank, face, WORLD, &pending[FACES + face]);
    MPI_Waitall(2 * FACES, pending, no_statuses);
}

static void broadcast_from(int root) {
    if (rank == root) write_all(out, count);
    MPI_Bcast(out, count, MPI_DOUBLE, root, WORLD);
    if (rank != root) read_all(out, count);
}

LOOP(step_pingpong, 2, pass(0); pass(1))
LOOP(step_sendrecv, 1, write_all(out, count);
     MPI_Sendrecv(out, count, MPI_DOUBLE, 1 - rank, 0, in, count, MPI_DOUBLE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
     read_all(in, count))
LOOP(step_halo, 1, write_all(out, FACES * count); swap_faces(); read_all(in, FACES * count))
LOOP(step_alltoall, 1, write_all(out, ranks * count);
     MPI_Alltoall(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, WORLD); read_all(in, ranks * count))
LOOP(step_allgather, 1, write_all(out, count); MPI_Allgather(out, count, MPI_DOUBLE, in, count, MPI_DOUBLE, WORLD);
     read_all(in, ranks * count))
LOOP(step_allreduce, 1, write_all(out, count); MPI_Allreduce(MPI_IN_PLACE, out, count, MPI_DOUBLE, MPI_SUM, WORLD);
     read_all(out, count))
LOOP(step_broadcast, 2, broadcast_from(0); broadcast_from(1))
