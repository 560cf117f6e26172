//! What this program does as a rank of a job: bind, count packets, or run one end of perftest.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::Result;
use crate::launcher::words;
use crate::plan::Layout;

const SERVER_START_LIMIT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub enum Duty {
    /// Binds this rank and becomes the command
    #[command(hide = true)]
    Bind {
        layout: Layout,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
    /// Runs the command. Rank 0 then prints the packets that passed each of its ports
    #[command(hide = true)]
    Count {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
    /// Runs each test with rank 1 as the server. Rank 0 prints the figure and the packets
    #[command(hide = true)]
    Perftest {
        server: String,
        first_port: u16,
        /// The flags of rank 0 and of rank 1
        #[arg(long, allow_hyphen_values = true)]
        flags: Vec<String>,
        tests: Vec<String>,
    },
}

pub fn perform(duty: Duty) -> Result<()> {
    let names = spmd::diagnostics::LAUNCHER_VARIABLES.map(|(rank, _, _)| rank);
    let rank = names.iter().find_map(|name| env::var(name).ok()?.parse::<usize>().ok());
    let rank = rank.ok_or(format!("the launcher set none of {}", names.join(", ")))?;
    match duty {
        Duty::Bind { layout, command } => {
            bind(layout, rank)?;
            let cause = Command::new(&command[0]).args(&command[1..]).exec();
            Err(format!("cannot run {}: {cause}", command[0]))
        }
        Duty::Count { command } => counting(rank, || {
            let status = Command::new(&command[0]).args(&command[1..]).status();
            let status = status.map_err(|cause| format!("cannot run {}: {cause}", command[0]))?;
            status.success().then_some(()).ok_or(format!("{} failed ({status})", command[0]))
        }),
        Duty::Perftest { server, first_port, flags, tests } => {
            let flags = flags.get(rank).ok_or("perftest needs --flags for each rank")?;
            let server = if rank == 0 { &server } else { "" };
            for (test, port) in tests.iter().zip(first_port..) {
                counting(rank, || perftest(rank, &words(&format!("{test} {flags} -p {port} {server}"))))?;
            }
            Ok(())
        }
    }
}

fn bind(layout: Layout, rank: usize) -> Result<()> {
    let allowed =
        sched_getaffinity(None).map_err(|cause| format!("cannot read the allowed CPUs: {cause}"))?;
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let siblings = |cpu| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        (cpu, fs::read_to_string(path).unwrap_or_else(|_| format!("{cpu}")))
    };
    let too_few = || format!("rank {rank} may use only one core. Allocate two or more on each host.");
    let mut chosen = CpuSet::new();
    choose(layout, rank, cpus.map(siblings)).ok_or_else(too_few)?.into_iter().for_each(|cpu| chosen.set(cpu));
    sched_setaffinity(None, &chosen).map_err(|cause| format!("cannot bind rank {rank}: {cause}"))
}

/// A rank's CPUs, from the allowed ones and their cores. Two threads of one core would flatter everyone.
fn choose<Core: PartialEq>(
    layout: Layout,
    rank: usize,
    mut cpus: impl Iterator<Item = (usize, Core)>,
) -> Option<Vec<usize>> {
    let (first, first_core) = cpus.next()?;
    if layout == Layout::Hosts {
        return Some(vec![first]);
    }
    let both = vec![first, cpus.find(|(_, core)| *core != first_core)?.0];
    Some(if layout == Layout::Oversubscribed || rank >= 2 { both } else { vec![both[rank]] })
}

fn counting(rank: usize, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = port_packets();
    work()?;
    for ((port, after), (_, before)) in port_packets().into_iter().zip(before).filter(|_| rank == 0) {
        println!("packets {port} {}", after.saturating_sub(before));
    }
    Ok(())
}

/// Packets sent and received by each `DEVICE:PORT`.
fn port_packets() -> Vec<(String, u64)> {
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut ports = Vec::new();
    for device in entries(std::path::PathBuf::from("/sys/class/infiniband")) {
        for port in entries(device.path().join("ports")) {
            let read = |name| fs::read_to_string(port.path().join(name)).ok()?.trim().parse::<u64>().ok();
            let sum = |sent, received| Some(read(sent)? + read(received)?);
            // Soft-RoCE has only the first pair.
            let packets = sum("hw_counters/sent_pkts", "hw_counters/rcvd_pkts")
                .or_else(|| sum("counters/port_xmit_packets", "counters/port_rcv_packets"));
            let name = format!("{}:{}", device.file_name().display(), port.file_name().display());
            ports.extend(packets.map(|packets| (name, packets)));
        }
    }
    ports.sort();
    ports
}

fn perftest(rank: usize, command: &[String]) -> Result<()> {
    let started = Instant::now();
    loop {
        let output = Command::new(&command[0]).args(&command[1..]).output();
        let output = output.map_err(|cause| format!("cannot run {}: {cause}", command[0]))?;
        let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        if output.status.success() {
            if rank == 0 {
                println!("figure {}", stdout.trim().lines().last().unwrap_or_default());
            }
            return Ok(());
        }
        // The client does not wait for its server to listen.
        if !stderr.contains("Couldn't connect") || started.elapsed() > SERVER_START_LIMIT {
            return Err(format!("`{}` failed:\n{stdout}{stderr}", command.join(" ")));
        }
        thread::sleep(RETRY_INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_get_two_cores_rather_than_two_threads() {
        let chosen =
            |layout, rank, cpus: &[usize]| choose(layout, rank, cpus.iter().map(|&cpu| (cpu, cpu / 2)));
        assert_eq!(chosen(Layout::Pair, 0, &[2, 3, 4, 6]), Some(vec![2]));
        assert_eq!(chosen(Layout::Pair, 1, &[2, 3, 4, 6]), Some(vec![4]));
        assert_eq!(chosen(Layout::Oversubscribed, 7, &[2, 3, 4, 6]), Some(vec![2, 4]));
        assert_eq!(chosen(Layout::Hosts, 1, &[2]), Some(vec![2]));
        assert_eq!(chosen(Layout::Pair, 0, &[2, 3]), None);
    }
}
