//! Starts the two rank programs on a chosen route and judges what comes back.

#![allow(dead_code, reason = "each test target uses a part")]

pub mod faults;
pub mod hangs;
pub mod memory_faults;
pub mod mistakes;

use std::path::Path;
use std::time::Duration;

use spmd_harness::{Job, Outcome, Testbed, scratch};

pub const UNDER_HEAP: &str = env!("CARGO_BIN_EXE_under_heap");

/// Where a job runs and how its ranks reach each other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Shm,
    Mpi,
    /// Verbs on one host, through the strict model of a NIC.
    Model,
    /// This machine as so many hosts of one name, each with a block of ranks: shared memory within
    /// each, and the strict model between them.
    MixedModel(usize),
    /// The same, on a NIC with too few queue pairs.
    RationedModel(usize),
    /// Verbs for every pair, over two guests.
    SoftRoce,
    /// The runtime's own choice over two guests: shared memory within each, verbs between them.
    Mixed,
    /// MPI for every pair, over two guests.
    MpiOverGuests,
    /// The same, with MPI on Soft-RoCE and so with its cache of registrations.
    MpiOverVerbs,
}

/// Puts Open MPI on UCX, and that on the guests' device. With UCX's own queue lengths it times out.
const MPI_ON_VERBS: [(&str, &str); 9] = [
    ("OMPI_MCA_pml", "ucx"),
    ("OMPI_MCA_pml_ucx_tls", "any"),
    ("OMPI_MCA_pml_ucx_devices", "any"),
    ("UCX_TLS", "rc_verbs,ud_verbs,self"),
    ("UCX_NET_DEVICES", "rxe0:1"),
    ("UCX_IB_GID_INDEX", "1"),
    ("UCX_UD_VERBS_ETH_DGID_CHECK", "n"),
    ("UCX_UD_VERBS_RX_QUEUE_LEN", "256"),
    ("UCX_RC_VERBS_RX_QUEUE_LEN", "256"),
];

impl Route {
    fn testbed(self) -> Testbed {
        match self {
            Self::Shm | Self::Mpi | Self::Model | Self::MixedModel(_) | Self::RationedModel(_) => {
                Testbed::Local
            }
            Self::SoftRoce | Self::Mixed | Self::MpiOverGuests | Self::MpiOverVerbs => Testbed::SoftRoce,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Mpi | Self::MpiOverGuests | Self::MpiOverVerbs => "mpi",
            Self::Model | Self::SoftRoce => "verbs",
            Self::Mixed | Self::MixedModel(_) => "mixed",
            Self::RationedModel(_) => "rationed",
        }
    }

    pub fn job(self, program: &str, ranks: usize, folder: &Path) -> Job {
        // The timeout turns a stuck rank into a message well before the harness ends the job.
        let job = Job::new(program).ranks(ranks).on(self.testbed());
        let job = job.limit(Duration::from_secs(600)).env("SPMD_TIMEOUT", "90");
        let with_model = |job: Job| job.on_strict_nic(folder).env("STRICT_VERBS_SEED", ranks.to_string());
        match self {
            Self::Shm | Self::Mixed => job,
            Self::Mpi | Self::MpiOverGuests | Self::SoftRoce => job.env("SPMD_TRANSPORT", self.name()),
            Self::MpiOverVerbs => (MPI_ON_VERBS.iter())
                .fold(job.env("SPMD_TRANSPORT", "mpi"), |job, (name, value)| job.env(name, value)),
            Self::Model => with_model(job).env("SPMD_TRANSPORT", self.name()),
            Self::MixedModel(hosts) | Self::RationedModel(hosts) => {
                with_model(job).env("STRICT_VERBS_HOSTS", hosts.to_string())
            }
        }
    }

    fn hosts(self, ranks: usize) -> usize {
        match self {
            Self::Shm | Self::Mpi | Self::Model => 1,
            Self::MixedModel(hosts) | Self::RationedModel(hosts) => ranks.min(hosts),
            Self::SoftRoce | Self::Mixed | Self::MpiOverGuests | Self::MpiOverVerbs => ranks.min(2),
        }
    }
}

/// Runs `conformance` with the variables (`NAME=VALUE`) and arguments in `words`. Cases must pass.
/// With `--heap` among them they run under `spmd::Heap`.
#[track_caller]
pub fn conform(route: Route, ranks: usize, words: &str) -> Outcome {
    let sockets = scratch();
    let job = match words.contains("--heap") {
        true => route.job(UNDER_HEAP, ranks, sockets.path()).args(["conform"]),
        false => route.job(env!("CARGO_BIN_EXE_conformance"), ranks, sockets.path()),
    };
    conform_in(job, route, ranks, words)
}

/// [`conform`], in a job from [`Route::job`] that starts `conformance` in a way of its own.
#[track_caller]
pub fn conform_in(job: Job, route: Route, ranks: usize, words: &str) -> Outcome {
    let (signals, hosts) = (scratch(), route.hosts(ranks));
    let mut job = job
        .args(matches!(route, Route::MixedModel(_) | Route::RationedModel(_)).then_some("--one-name"))
        .args(["--routes", route.name(), "--hosts", &hosts.to_string()])
        .args([Path::new("--scratch"), signals.path()])
        .args(["routes"]);
    for word in words.split_whitespace() {
        job = match word.split_once('=') {
            Some((name, value)) => job.env(name, value),
            None => job.args([word]),
        };
    }
    let outcome = job.run();
    outcome.assert_success();
    println!("{}", outcome.stdout);
    assert_passed(&outcome, "routes::are_those_expected");
    assert_eq!(outcome.stdout.matches("all cases passed").count(), 1);
    outcome
}

/// Runs the standard cases, and any others named in `words`.
#[track_caller]
pub fn suite(route: Route, ranks: usize, connect: &str, words: &str) -> Outcome {
    let seed = ranks * 100 + connect.len();
    // Each route has jobs of both kinds.
    let hops = 1 + ranks % 2;
    let words = format!("SPMD_EXCHANGE_HOPS={hops} SPMD_CONNECT={connect} --seed {seed} standard {words}");
    let outcome = conform(route, ranks, &words);
    assert_passed(&outcome, "random::program_agrees_with_its_reference");
    assert_passed(&outcome, "exchange::handlers_push_in_chains");
    if ranks >= 2 && !["mpi", "rationed"].contains(&route.name()) {
        assert_passed(&outcome, "passive::target_sleeps_outside_the_runtime");
    }
    outcome
}

#[track_caller]
pub fn assert_passed(outcome: &Outcome, case: &str) {
    let passed = outcome.stdout.contains(&format!("passed {case} "));
    assert!(passed, "{case} did not run:\n{}", outcome.stdout);
}
