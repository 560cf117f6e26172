//! What is measured.

use std::collections::BTreeSet;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// The values of `--only`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Case {
    /// Steps that write what they send and read what they get.
    Touch,
    Applications,
    /// Allocating, touching and freeing under `spmd::Heap`, beside the system's allocator.
    Allocator,
    Latency,
    Pingpong,
    Buffer,
    Put,
    Testalign,
    Window,
    Barrier,
    Broadcast,
    Collectives,
    Messages,
    Netload,
    Crowded,
    CrowdedCollectives,
    /// Two busy ranks among 64 on a host, beside two alone.
    Bystanders,
    MpiRoute,
    /// Signals, gets and adds on the MPI route, beside our own messages.
    MpiOneSided,
    VerbsLatency,
    VerbsPackets,
    VerbsBandwidth,
}

/// The program that we enter. All but the first are launched with their rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    /// `peers/loops.rs`, beside `loops.c`.
    Loops,
    Testalign(u64),
    Putget(u64),
    /// Ping-pong at two round counts, for its packets.
    Packets(u64),
}

/// Where the ranks run.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum Layout {
    /// Two ranks on one host, a core each.
    Pair,
    /// The same, and 62 more ranks that have fallen asleep.
    PairAmongMany,
    /// Eight ranks that share two cores.
    Oversubscribed,
    /// Two hosts, one rank each.
    Hosts,
}

/// Where our data lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Memory {
    /// From the system's allocator.
    Vec,
    /// The same program under `spmd::Heap`.
    Heap,
    Buffer,
}

impl Memory {
    pub fn name(self) -> &'static str {
        match self {
            Self::Vec => "vec",
            Self::Heap => "Heap",
            Self::Buffer => "buffer",
        }
    }
}

/// One row of the table.
#[derive(Clone, Debug)]
pub struct Row {
    pub case: Case,
    pub memory: Memory,
    pub operation: &'static str,
    pub bytes: u64,
}

/// Launches that run back to back: ours and the peers', with the same loops and sizes.
#[derive(Clone, Debug)]
pub struct Heat {
    pub name: &'static str,
    pub program: Program,
    pub layout: Layout,
    pub rows: Vec<Row>,
}

impl Heat {
    fn new(name: &'static str, program: Program, layout: Layout) -> Self {
        Self { name, program, layout, rows: Vec::new() }
    }

    fn rows_in(mut self, memory: Memory, case: Case, operations: &[&'static str], sizes: &[u64]) -> Self {
        for &operation in operations {
            self.rows.extend(sizes.iter().map(|&bytes| Row { case, memory, operation, bytes }));
        }
        self
    }

    fn rows(self, case: Case, operations: &[&'static str], sizes: &[u64]) -> Self {
        self.rows_in(Memory::Vec, case, operations, sizes)
    }

    /// Whether we run on the MPI route, and so meet only the MPI beneath it.
    pub fn is_over_mpi(&self) -> bool {
        self.rows.iter().any(|row| matches!(row.case, Case::MpiRoute | Case::MpiOneSided))
    }

    /// Whether `loops.c` has its loops.
    pub fn has_mpi_peers(&self) -> bool {
        let is_ours_alone =
            |row: &Row| matches!(row.case, Case::Allocator | Case::Bystanders | Case::MpiOneSided);
        self.program == Program::Loops && !self.rows.iter().any(is_ours_alone)
    }

    /// The words that select the loops of some rows.
    pub fn loop_words(&self, is_wanted: impl Fn(&Row) -> bool) -> Vec<String> {
        let loops = BTreeSet::from_iter(
            self.rows.iter().filter(|row| is_wanted(row)).map(|row| (row.bytes, row.operation)),
        );
        loops.into_iter().map(|(bytes, operation)| format!("{operation}:{bytes}")).collect()
    }

    pub fn distinct<T: Ord>(&self, of: impl Fn(&Row) -> T) -> Vec<T> {
        Vec::from_iter(BTreeSet::from_iter(self.rows.iter().map(of)))
    }
}

/// The heats of the cases in `only`, or of all if it is empty.
pub fn heats(only: &[Case], emulated: bool) -> Vec<Heat> {
    let mut heats = if emulated { Vec::new() } else { one_host() };
    heats.extend(verbs(emulated));
    for heat in &mut heats {
        heat.rows.retain(|row| only.is_empty() || only.contains(&row.case));
    }
    heats.retain(|heat| !heat.rows.is_empty());
    heats
}

fn one_host() -> Vec<Heat> {
    use Case::*;
    let steps = [
        "step_pingpong",
        "step_sendrecv",
        "step_halo",
        "step_alltoall",
        "step_allgather",
        "step_allreduce",
        "step_broadcast",
    ];
    let sizes = [512, 6000, 48_000, 480_000, 4_800_000, 16 * MIB];
    let collectives = ["allreduce", "reduce", "scan", "allgather", "alltoall", "alltoallv", "scatter"];
    vec![
        Heat::new("steps", Program::Loops, Layout::Pair)
            .rows(Touch, &steps, &sizes)
            .rows_in(Memory::Heap, Touch, &steps, &sizes)
            .rows(Applications, &["jacobi"], &[512])
            .rows(Applications, &["sample_sort"], &[MIB])
            .rows_in(Memory::Heap, Applications, &["sample_sort"], &[MIB])
            .rows(Applications, &["breadth_first"], &[2 * MIB])
            .rows(Applications, &["histogram"], &[8 * MIB]),
        Heat::new("allocator", Program::Loops, Layout::Pair).rows_in(
            Memory::Heap,
            Allocator,
            &["allocate"],
            &[16, KIB, 32 * KIB, 100_000, MIB, 16 * MIB, 64 * MIB, 256 * MIB],
        ),
        Heat::new("calls", Program::Loops, Layout::Pair)
            .rows(Latency, &["pingpong"], &[8])
            .rows(Pingpong, &["pingpong"], &[256, 4 * KIB, 32 * KIB, MIB, 16 * MIB])
            .rows_in(Memory::Buffer, Buffer, &["pingpong"], &[32 * KIB, MIB, 16 * MIB])
            .rows(Put, &["put_quiet"], &[8])
            .rows(Window, &["window"], &[8])
            .rows(Barrier, &["barrier"], &[0])
            .rows(Broadcast, &["broadcast_barrier"], &[8, MIB])
            .rows(Collectives, &collectives, &[8, KIB, 64 * KIB, MIB])
            .rows(Collectives, &["allreduce_max_i32"], &[3000])
            .rows(Collectives, &["gather_barrier"], &[8])
            .rows(Messages, &["pingpong_any", "scope"], &[8, 4 * KIB])
            .rows(Netload, &["two_way"], &[256 * KIB]),
        Heat::new("MPI route", Program::Loops, Layout::Pair)
            .rows(MpiRoute, &["pingpong", "allreduce", "window"], &[8])
            .rows(MpiRoute, &["step_pingpong", "step_sendrecv", "step_allreduce"], &[12_000, 48_000, MIB])
            .rows(MpiRoute, &["histogram"], &[8 * MIB]),
        Heat::new("MPI route, one-sided", Program::Loops, Layout::Pair).rows(
            MpiOneSided,
            &["pingpong", "signal", "gets", "adds"],
            &[8],
        ),
        Heat::new("8 ranks on 2 cores", Program::Loops, Layout::Oversubscribed)
            .rows(Crowded, &["barrier"], &[0])
            .rows(Crowded, &["broadcast_barrier"], &[8, MIB])
            .rows(CrowdedCollectives, &["allreduce", "allgather"], &[8, 64 * KIB])
            .rows(CrowdedCollectives, &["allreduce"], &[4 * MIB]),
        Heat::new("2 busy ranks among 64", Program::Loops, Layout::PairAmongMany)
            .rows(Bystanders, &["poll"], &[0])
            .rows(Bystanders, &["pingpong", "step_pingpong"], &[8, MIB]),
        Heat::new("testalign", Program::Testalign(1000), Layout::Pair).rows(
            Testalign,
            &["bulk"],
            &[32 * KIB],
        ),
    ]
}

fn verbs(emulated: bool) -> Vec<Heat> {
    let (rounds, transfers) = if emulated { (1000, 64) } else { (100_000, 6400) };
    let (windows, sizes) = (["put_nb", "get_nb"], [32 * KIB, 256 * KIB]);
    vec![
        Heat::new("verbs pingpong", Program::Packets(rounds), Layout::Hosts)
            .rows(Case::VerbsLatency, &["send_recv"], &[8])
            .rows(Case::VerbsPackets, &["packets"], &[8]),
        Heat::new("verbs get", Program::Putget(rounds), Layout::Hosts).rows(
            Case::VerbsLatency,
            &["get"],
            &[8],
        ),
        Heat::new("verbs bandwidth", Program::Putget(transfers), Layout::Hosts)
            .rows(Case::VerbsBandwidth, &windows, &sizes)
            .rows_in(Memory::Buffer, Case::VerbsBandwidth, &windows, &sizes),
    ]
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn every_case_selects_its_own_rows_and_no_others() {
        for &case in Case::value_variants() {
            let rows = Vec::from_iter(heats(&[case], false).into_iter().flat_map(|heat| heat.rows));
            assert!(!rows.is_empty() && rows.iter().all(|row| row.case == case), "{case:?}");
        }
        assert!(heats(&[], true).iter().all(|heat| heat.layout == Layout::Hosts));
    }
}
