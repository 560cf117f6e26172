//! collectives' arguments, sizes, bus bandwidths and rows.

mod support;

use support::*;

#[test]
fn every_operation_runs_on_any_rank_count() {
    for (transport, ranks, memory) in [
        ("shm", 1, "buffer"),
        ("shm", 2, "heap"),
        ("shm", 4, "buffer"),
        ("shm", 5, "heap"),
        ("mpi", 3, "heap"),
    ] {
        let arguments = format!("--sizes 8,100k --iters 2 --transport {transport} --memory {memory}");
        let rows = measured(job(COLLECTIVES, &arguments).ranks(ranks)).1.rows;
        assert_eq!(rows.len(), 22);
        for row in &rows {
            // compare pairs rows by their rank, so it must not be whichever was slowest.
            assert_eq!((row.rank, row.iterations, own(row, "memory")), (0, Some(2), memory));
            let slowest: f64 = own(row, "measured_slowest_ns").parse().unwrap();
            assert!(own(row, "method") == "osu" && slowest + 1.0 >= row.mean_ns.unwrap(), "{row:?}");
            assert_eq!(row.transport.as_deref(), Some(transport));
        }
    }
}

#[test]
fn sizes_and_bus_bandwidths_are_those_of_nccl_tests() {
    let (outcome, run) = measured(job(COLLECTIVES, "--sizes 1k --iters 3").ranks(3));
    let (whole, in_blocks) = ((1024, Some(1.0)), (1008, Some(2.0 / 3.0)));
    let expected = [
        ("broadcast", whole),
        ("reduce", whole),
        ("allreduce", (1024, Some(4.0 / 3.0))),
        ("reduce_scatter", in_blocks),
        ("scan", whole),
        ("gather", in_blocks),
        ("scatter", in_blocks),
        ("allgather", in_blocks),
        ("alltoall", in_blocks),
        ("alltoallv", in_blocks),
        ("exact_sum", (1024, None)),
    ];
    let lines = Vec::from_iter(outcome.stdout.lines().skip(1));
    assert_eq!((lines.len(), run.rows.len()), (11, 11));
    for ((line, row), (operation, (bytes, factor))) in lines.iter().zip(&run.rows).zip(expected) {
        let (cells, rate) = (Vec::from_iter(line.split_whitespace()), row.bytes_per_s.unwrap());
        assert_eq!((&*row.operation, row.bytes), (operation, Some(bytes)));
        assert_eq!((cells[0], cells[1].parse()), (operation, Ok(bytes)));
        assert_close(cells[2].parse().unwrap(), row.mean_ns.unwrap() / 1e3, 0.01);
        assert_close(cells[3].parse().unwrap(), rate / 1e6, 0.01);
        let bus = [cells[4], own(row, "bus_factor"), own(row, "bus_bytes_per_s")];
        let Some(factor) = factor else {
            assert_eq!(bus, ["-", "", ""]);
            continue;
        };
        assert_close(bus[0].parse().unwrap(), factor * rate / 1e6, 0.01);
        assert_close(bus[1].parse().unwrap(), factor, 0.0);
        assert_close(bus[2].parse().unwrap(), factor * rate, 0.001);
    }
}

#[test]
fn operations_run_as_listed_and_equal_sizes_once() {
    let arguments = "--operations reduce_scatter,scan,scan --sizes 1,16,31 --iters 1";
    let rows = measured(job(COLLECTIVES, arguments)).1.rows;
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| (&*row.operation, row.bytes.unwrap()))),
        [("reduce_scatter", 16), ("scan", 8), ("scan", 16), ("scan", 24)]
    );
}

#[test]
fn a_block_size_is_that_of_osu() {
    let rows =
        measured(job(COLLECTIVES, "--operations broadcast,alltoall --block-sizes 1k --iters 1").ranks(3))
            .1
            .rows;
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.bytes.unwrap())), [1024, 3072]);
}

#[test]
fn bad_arguments_and_sizes_beyond_memory_are_refused() {
    for (arguments, code, message) in [
        ("--operations barrier", 2, "possible values: broadcast, reduce"),
        ("--sizes 0", 2, "must be at least 1 byte"),
        ("--iters 0", 2, "must be at least 1"),
        ("--sizes 8,1P --operations allreduce", 1, "its ranks need 4.0 PiB"),
        ("--sizes 1P --operations gather", 1, "its ranks need 2.0 PiB"),
        ("--sizes 1P --operations alltoallv", 1, "its ranks need 4.0 PiB"),
        ("--sizes 7E", 1, "Lower --sizes"),
    ] {
        assert_refused(job(COLLECTIVES, arguments), code, message);
    }
}
