//! What is measured, and the target of every row.

use crate::figures::Target::{self, AtLeast, AtMost};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// The values of `--only`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Case {
    Latency,
    Pingpong,
    Buffer,
    Touch,
    Put,
    Testalign,
    Window,
    Barrier,
    Broadcast,
    Crowded,
    Collectives,
    Messages,
    CrowdedCollectives,
    MpiRoute,
    Applications,
    Netload,
    VerbsLatency,
    VerbsPackets,
    VerbsBandwidth,
}

/// The loop that all contestants run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    Pingpong,
    Touch,
    Putget,
    Testalign,
    Barrier,
    Broadcast,
    /// Those that the goals name, from `peers/loops.rs` and `loops.c`.
    Loops,
    /// Ours are netload's, and the peers' those of `loops.c`.
    Netload,
    /// Ping-pong at two round counts, for its packets.
    Packets,
}

/// Where the ranks run.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Layout {
    /// Two ranks on one host, a core each.
    Pair,
    /// Eight ranks that share two cores.
    Oversubscribed,
    /// Two hosts, one rank each.
    Hosts,
}

/// The value of `--memory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Memory {
    Heap,
    Buffer,
}

impl Memory {
    pub fn name(self) -> &'static str {
        match self {
            Self::Heap => "heap",
            Self::Buffer => "buffer",
        }
    }
}

/// One row of the table.
#[derive(Clone, Debug)]
pub struct Goal {
    pub case: Case,
    pub title: String,
    pub memory: Memory,
    pub operation: &'static str,
    pub bytes: u64,
    pub target: Target,
}

/// Launches that run back to back: ours and the peers', with the same sizes and rounds.
#[derive(Clone, Debug)]
pub struct Heat {
    pub name: &'static str,
    pub test: Test,
    pub layout: Layout,
    pub rounds: u64,
    /// Launches in each pass over the heats.
    pub repeats: usize,
    pub goals: Vec<Goal>,
}

impl Heat {
    fn new(name: &'static str, test: Test, layout: Layout, rounds: u64) -> Self {
        Self { name, test, layout, rounds, repeats: 1, goals: Vec::new() }
    }

    fn rows(
        mut self,
        case: Case,
        title: &str,
        (operation, memory): (&'static str, Memory),
        sizes: &[u64],
        target: Target,
    ) -> Self {
        let goal = |&bytes| Goal { case, title: title.into(), memory, operation, bytes, target };
        self.goals.extend(sizes.iter().map(goal));
        self
    }

    /// Adds rows of [`Test::Loops`].
    fn loops(self, case: Case, names: &[&'static str], sizes: &[u64], target: f64) -> Self {
        names.iter().fold(self, |heat, &name| {
            let title = match (case, name) {
                (Case::CrowdedCollectives, _) => format!("{name}, 8 ranks on 2 cores"),
                (Case::MpiRoute, _) => format!("{name}, MPI route"),
                _ => name.into(),
            };
            let title = title.replace("_barrier", ", then barrier").replace('_', " ");
            heat.rows(case, &title, (name, Memory::Heap), sizes, AtMost(target))
        })
    }

    /// Whether we run on the MPI route, and so meet only the MPI beneath it.
    pub fn is_over_mpi(&self) -> bool {
        self.goals.iter().any(|goal| goal.case == Case::MpiRoute)
    }

    /// The words that select the loops.
    pub fn loop_words(&self) -> String {
        let mut words =
            Vec::from_iter(self.goals.iter().map(|goal| format!(" {}:{}", goal.operation, goal.bytes)));
        words.dedup();
        words.concat()
    }

    pub fn sizes(&self) -> Vec<u64> {
        self.distinct(|goal| goal.bytes)
    }

    pub fn memories(&self) -> Vec<Memory> {
        self.distinct(|goal| goal.memory)
    }

    pub fn distinct<T: Ord>(&self, of: impl Fn(&Goal) -> T) -> Vec<T> {
        Vec::from_iter(std::collections::BTreeSet::from_iter(self.goals.iter().map(of)))
    }
}

/// The heats of the cases in `only`, or of all if it is empty.
pub fn heats(only: &[Case], emulated: bool) -> Vec<Heat> {
    let mut heats = if emulated { Vec::new() } else { [shared_memory(), loops()].concat() };
    heats.extend(verbs(emulated));
    for heat in &mut heats {
        heat.goals.retain(|goal| only.is_empty() || only.contains(&goal.case));
    }
    heats.retain(|heat| !heat.goals.is_empty());
    heats
}

fn shared_memory() -> Vec<Heat> {
    use Layout::{Oversubscribed, Pair};
    let (heap, buffer) = (("send_recv", Memory::Heap), ("send_recv", Memory::Buffer));
    let small = [100, 256, 1000, 3000, 4 * KIB, 8 * KIB];
    let medium = [24_000, 32 * KIB, 100_000, 128 * KIB];
    let (large, huge) = ([256 * KIB, MIB, 3_000_000], [16 * MIB, 64 * MIB]);
    let plain = |name, rounds, sizes: &[u64], target| {
        let from_32k = Vec::from_iter(sizes.iter().copied().filter(|&bytes| bytes >= 32 * KIB));
        Heat::new(name, Test::Pingpong, Pair, rounds)
            .rows(Case::Pingpong, "pingpong", heap, sizes, AtMost(target))
            .rows(Case::Buffer, "pingpong, buffer", buffer, &from_32k, AtMost(0.5))
    };
    let touching = |name, rounds, sizes: &[u64]| {
        Heat::new(name, Test::Touch, Pair, rounds)
            .rows(Case::Touch, "pingpong, touch", heap, sizes, AtMost(0.9))
            .rows(Case::Touch, "pingpong, touch, buffer", buffer, sizes, AtMost(0.9))
    };
    let of = |operation| (operation, Memory::Heap);
    let barrier = |name, layout, rounds, case, target| {
        Heat::new(name, Test::Barrier, layout, rounds).rows(case, name, of("barrier"), &[0], AtMost(target))
    };
    let broadcast = |name, layout, rounds, case, sizes: &[u64], target| {
        let heat = Heat::new(name, Test::Broadcast, layout, rounds);
        heat.rows(case, name, of("broadcast"), sizes, AtMost(target))
    };
    // A launch lasts milliseconds, and its time can triple when the two cores share no cache.
    let often = |heat| Heat { repeats: 5, ..heat };
    // The worst of its 78 rows is judged to 3%, which a median of seven launches can't resolve.
    let testalign = often(Heat::new("testalign", Test::Testalign, Pair, 1000));
    vec![
        often(plain("small", 5000, &small, 1.0)).rows(Case::Latency, "pingpong", heap, &[8], AtMost(0.75)),
        often(plain("medium", 500, &medium, 1.0)),
        plain("large", 50, &large, 0.65),
        plain("huge", 4, &huge, 0.65),
        touching("large, touch", 50, &large),
        touching("huge, touch", 4, &huge),
        often(Heat::new("putget", Test::Putget, Pair, 100_000))
            .rows(Case::Put, "blocking put", of("put"), &[8], AtMost(0.25))
            .rows(Case::Window, "messages, window of 64", of("send_nb"), &[8], AtMost(0.5)),
        testalign.rows(Case::Testalign, "testalign", of("bulk"), &[32 * KIB], AtMost(1.03)),
        often(barrier("barrier", Pair, 50_000, Case::Barrier, 0.75)),
        often(broadcast("broadcast", Pair, 30, Case::Broadcast, &[MIB, 3_000_000, 16 * MIB], 0.8)),
        barrier("barrier, 8 ranks on 2 cores", Oversubscribed, 10_000, Case::Crowded, 1.0),
        broadcast("broadcast, 8 ranks on 2 cores", Oversubscribed, 30, Case::Crowded, &[MIB], 1.0),
    ]
}

fn loops() -> Vec<Heat> {
    use Case::{Applications, Collectives, CrowdedCollectives, Messages, MpiRoute};
    use Layout::{Oversubscribed, Pair};
    let heat = |name, layout, rounds| Heat::new(name, Test::Loops, layout, rounds);
    let netload = |name, rounds, operation, bytes, memories: &[Memory]| {
        let heat = Heat { repeats: 3, ..Heat::new(name, Test::Netload, Pair, rounds) };
        memories.iter().fold(heat, |heat, &memory| {
            heat.rows(
                Case::Netload,
                &format!("netload {name}, {}", memory.name()),
                (operation, memory),
                &[bytes],
                AtMost(0.8),
            )
        })
    };
    let others = ["alltoall", "alltoallv", "reduce", "scatter", "scan"];
    vec![
        Heat { repeats: 3, ..heat("short loops", Pair, 20_000) }
            .loops(Collectives, &["allreduce"], &[8, 200, KIB], 0.8)
            .loops(Collectives, &["allreduce_max_i32"], &[3000], 0.8)
            .loops(Collectives, &["allgather"], &[8, 4 * KIB], 0.8)
            .loops(Collectives, &["broadcast_barrier", "gather_barrier"], &[8], 0.8)
            .loops(Collectives, &others, &[8, KIB], 0.8)
            .loops(Messages, &["round_trip_any"], &[8], 0.8)
            .loops(Messages, &["scope"], &[8, 4 * KIB], 0.8),
        Heat { repeats: 3, ..heat("medium loops", Pair, 1000) }
            .loops(Collectives, &["allreduce"], &[20_000, 64 * KIB], 0.8)
            .loops(Collectives, &["allreduce_max_i32"], &[200_000], 0.8)
            .loops(Collectives, &others, &[64 * KIB], 0.8)
            .loops(Messages, &["round_trip_named"], &[32 * KIB], 0.9),
        heat("long loops", Pair, 50)
            .loops(Collectives, &["allreduce"], &[MIB, 16 * MIB], 0.5)
            .loops(Collectives, &["allgather"], &[MIB], 0.8)
            .loops(Collectives, &others, &[MIB], 0.8),
        Heat { repeats: 3, ..heat("short loops over MPI", Pair, 20_000) }
            .loops(MpiRoute, &["round_trip_named"], &[8], 1.3)
            .loops(MpiRoute, &["allreduce"], &[8], 1.4),
        Heat { repeats: 3, ..heat("long loops over MPI", Pair, 200) }
            .loops(MpiRoute, &["round_trip_named"], &[32 * KIB, MIB], 1.1)
            .loops(MpiRoute, &["allreduce"], &[MIB], 1.1),
        heat("histogram over MPI", Pair, 20).loops(MpiRoute, &["histogram"], &[8 * MIB], 1.1),
        Heat { repeats: 3, ..heat("applications", Pair, 20) }
            .loops(Applications, &["jacobi"], &[512], 0.8)
            .loops(Applications, &["sample_sort"], &[MIB], 0.8)
            .loops(Applications, &["breadth_first"], &[2 * MIB], 0.8)
            .loops(Applications, &["histogram"], &[8 * MIB], 1.1),
        netload("two-way bandwidth", 20, "two_way", 256 * KIB, &[Memory::Heap, Memory::Buffer]),
        netload("many-pair rate", 2000, "many_pairs", 8, &[Memory::Buffer]),
        heat("short loops, 8 ranks", Oversubscribed, 1000).loops(
            CrowdedCollectives,
            &["allreduce", "allgather"],
            &[8, 64 * KIB],
            0.9,
        ),
        heat("long loops, 8 ranks", Oversubscribed, 20).loops(
            CrowdedCollectives,
            &["allreduce"],
            &[4 * MIB],
            0.9,
        ),
    ]
}

fn verbs(emulated: bool) -> Vec<Heat> {
    let (rounds, transfers) = if emulated { (1000, 64) } else { (100_000, 6400) };
    let mut bandwidth = Heat::new("verbs bandwidth", Test::Putget, Layout::Hosts, transfers);
    for (memory, target) in [(Memory::Buffer, 0.9), (Memory::Heap, 0.8)] {
        for operation in ["put_nb", "get_nb"] {
            let title = format!("verbs {operation}, {}", memory.name());
            let sizes = [32 * KIB, 256 * KIB];
            bandwidth =
                bandwidth.rows(Case::VerbsBandwidth, &title, (operation, memory), &sizes, AtLeast(target));
        }
    }
    let of = |operation| (operation, Memory::Heap);
    let get = Heat::new("verbs get", Test::Putget, Layout::Hosts, rounds);
    vec![
        Heat::new("verbs pingpong", Test::Packets, Layout::Hosts, rounds)
            .rows(Case::VerbsLatency, "verbs pingpong", of("send_recv"), &[8], AtMost(1.2))
            .rows(Case::VerbsPackets, "verbs pingpong, a round trip", of("packets"), &[8], AtMost(1.1)),
        get.rows(Case::VerbsLatency, "verbs get", of("get"), &[8], AtMost(1.2)),
        bandwidth,
    ]
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn every_case_selects_its_own_rows_and_no_others() {
        for &case in Case::value_variants() {
            let goals = Vec::from_iter(heats(&[case], false).into_iter().flat_map(|heat| heat.goals));
            assert!(!goals.is_empty() && goals.iter().all(|goal| goal.case == case), "{case:?}");
        }
        assert!(heats(&[], true).iter().all(|heat| heat.layout == Layout::Hosts));
    }
}
