//! The manual's table from OSU's names to our commands: both must measure the same thing.

mod support;

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;

use spmd_harness::{Job, scratch, skip};
use support::peer::assert_best_times_agree;
use support::*;

/// Each of our rows, with its name in `osu.c`.
const NAMES: [(&str, &str); 13] = [
    ("send_recv", "osu_latency"),
    ("send_nb", "osu_bw"),
    ("two_way", "osu_bibw"),
    ("many_pairs", "osu_mbw_mr"),
    ("put_quiet", "osu_put_latency"),
    ("get", "osu_get_latency"),
    ("put_nb", "osu_put_bw"),
    ("get_nb", "osu_get_bw"),
    ("fetch_add", "osu_fop_latency"),
    ("barrier", "osu_barrier"),
    ("broadcast", "osu_bcast"),
    ("allreduce", "osu_allreduce"),
    ("alltoall", "osu_alltoall"),
];

/// One launch of each side: our time and theirs, for each of `NAMES`.
fn times(peer: &str, bytes: usize, rounds: usize) -> [[f64; 2]; NAMES.len()] {
    // On the MPI route a put or get travels as messages, and with this so do Open MPI's.
    let theirs = Job::new(peer)
        .args([bytes, rounds].map(|number| number.to_string()))
        .env("OMPI_MCA_osc", "pt2pt")
        .run();
    theirs.assert_success();
    let theirs = BTreeMap::from_iter(theirs.stdout.lines().filter_map(|line| line.split_once(' ')));
    let mut ours = BTreeMap::new();
    for (program, arguments) in [
        (PINGPONG, format!("{rounds} --separate-buffers --sizes {bytes}")),
        (PUTGET, format!("--iters {rounds} --sizes {bytes}")),
        (NETLOAD, format!("--operations two_way,many_pairs --iters {} --sizes {bytes}", rounds / 64)),
        (TESTBARRIER, format!("--iters {rounds}")),
        (
            COLLECTIVES,
            format!("--operations broadcast,allreduce,alltoall --iters {rounds} --block-sizes {bytes}"),
        ),
    ] {
        let rows = measured(job(program, &format!("{arguments} --transport mpi"))).1.rows;
        ours.extend(rows.into_iter().map(|row| (row.operation, row.mean_ns.unwrap())));
    }
    NAMES.map(|(operation, name)| [ours[operation], theirs[name].parse().unwrap()])
}

/// Our time over theirs, where both measure the same thing. `None` for a row that has no such size.
fn allowed(operation: &str, bytes: usize) -> Option<Range<f64>> {
    match (operation, bytes) {
        // These take fewer messages here: one round trip each, and a scope's share packets.
        ("put_quiet" | "get" | "put_nb" | "get_nb" | "fetch_add", 8) => Some(0.2..2.0),
        // What the route costs shows in short messages.
        (_, 8) => Some(0.5..2.0),
        ("barrier" | "fetch_add", _) => None,
        _ => Some(0.5..1.6),
    }
}

#[test]
#[ignore = "timed"]
fn loops_in_c_agree_with_ours_on_the_mpi_route() {
    if under_mpich() {
        return skip("it needs Open MPI's one-sided calls by messages");
    }
    let folder = scratch();
    let (peer, source) = (folder.path().join("osu"), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/osu.c"));
    assert!(Command::new("mpicc").args(["-O2", source, "-o"]).arg(&peer).status().unwrap().success());
    for (bytes, rounds) in [(8, 20_000), (256 << 10, 1280)] {
        let rows =
            NAMES.map(|(operation, name)| (format!("{name}, {bytes} bytes"), allowed(operation, bytes)));
        assert_best_times_agree(rows, || times(peer.to_str().unwrap(), bytes, rounds));
    }
}
