# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # The job scripts read these, and set checkout.
# All that the job scripts know about your cluster. Edit this file, or put the lines that you change
# into another and name that in SPMD_SITE.

# Empty means the scheduler's default. PBS calls a partition a queue.
ACCOUNT=
PARTITION=
TIME_LIMIT=00:30:00
# Only for PBS, which may otherwise grant very little.
MEMORY_PER_NODE=16gb

# The modules that the programs were built with, such as (gcc openmpi/4.1).
MODULES=()

# The launcher of Open MPI, MPICH or Intel MPI, or under Slurm (srun --mpi=pmix), with any flags of your own.
LAUNCHER=("${SPMD_MPIRUN:-mpirun}")

# Both must be at the same path on all nodes. RESULTS is relative to where you submit.
PROGRAMS=$checkout/target/release
RESULTS=${SPMD_RESULTS:-results}

# For the scaling job, and for netload and collectives in acceptance. PBS is asked for so many CPUs of each node.
RANKS_PER_NODE=1

# The RDMA ports that acceptance judges, such as (mlx5_0 mlx5_1:1). Empty means all that are active.
PORTS=()

# Programs that no job is to run, such as (roofline).
LEAVE_OUT=()

# Exported SPMD_* settings reach every rank.
# export SPMD_DEVICE=mlx5_0
