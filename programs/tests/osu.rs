//! The manual's table from OSU's names to our commands: both must measure the same thing.

mod support;

use std::collections::BTreeMap;
use std::process::Command;

use spmd_harness::{Job, scratch, skip};
use spmd_record::median;
use support::steal::StealWatch;
use support::*;

const LAUNCHES: usize = 5;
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

/// One launch of each side: our time over theirs, by their names.
fn ratios(peer: &str, bytes: usize, rounds: usize) -> Vec<(&'static str, f64)> {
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
    Vec::from(NAMES.map(|(operation, name)| (name, ours[operation] / theirs[name].parse::<f64>().unwrap())))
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
    let (mut apart, watch) = (Vec::new(), StealWatch::start());
    // What the route costs shows in short messages. A get here is one round trip, and takes half of theirs.
    for (bytes, rounds, allowed) in [(8, 20_000, 0.3..2.5), (256 << 10, 1280, 0.5..1.6)] {
        let all = Vec::from_iter((0..LAUNCHES).flat_map(|_| ratios(peer.to_str().unwrap(), bytes, rounds)));
        for (_, name) in
            NAMES.iter().filter(|(operation, _)| bytes == 8 || !["barrier", "fetch_add"].contains(operation))
        {
            let ratio = median(all.iter().filter(|(own, _)| own == name).map(|&(_, ratio)| ratio)).unwrap();
            println!("{name}, {bytes} bytes: {ratio:.2}");
            apart.extend((!allowed.contains(&ratio)).then_some((name, bytes, ratio)));
        }
    }
    watch.assert(apart.is_empty(), &format!("{apart:.2?}"));
}
