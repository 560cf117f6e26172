//! The peer on verbs: perftest, on the ports that our own run chose.

use std::process::{self, Command};
use std::{env, iter};

use spmd_record::{Device, Sidecar};

use crate::Result;
use crate::figures::{Reading, Unit};
use crate::launcher::{Failure, LONG_LIMIT, Launcher, text_of};
use crate::plan::{Heat, Layout};

/// Packets are the difference from a run of so many rounds, which has the same start-up.
pub const FEW_ROUNDS: u64 = 100;
/// As in putget.
const WINDOW: u64 = 64;

/// `None` if perftest is not installed.
pub fn version() -> Option<String> {
    let output = Command::new("ib_send_lat").arg("--version").output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).trim().replace("Version:", "perftest"))
}

/// The host and the port of a rank.
fn port_of(run: &Sidecar, rank: usize) -> Result<(&str, &Device)> {
    let host = run.hosts.iter().find(|host| host.binding.iter().any(|binding| binding.rank == rank));
    let port = host.and_then(|host| Some((host.name.as_str(), host.devices.first()?)));
    port.ok_or(format!("our run recorded no RDMA port for rank {rank}"))
}

/// From the output of a run of `rounds` followed by that of a run of [`FEW_ROUNDS`].
pub fn packets_per_round(run: &Sidecar, output: &str, rounds: u64) -> Result<f64> {
    let (_, device) = port_of(run, 0)?;
    difference(output, &format!("{}:{}", device.name, device.port), rounds)
}

fn difference(output: &str, port: &str, rounds: u64) -> Result<f64> {
    match numbers(output, &format!("packets {port} "))[..] {
        [many, few] if many > few => Ok((many - few) / (rounds - FEW_ROUNDS) as f64),
        _ => Err(format!("{port} counted no packets. Leave out the case verbs-packets with --only.")),
    }
}

fn numbers(output: &str, prefix: &str) -> Vec<f64> {
    output.lines().filter_map(|line| line.strip_prefix(prefix)?.trim().parse().ok()).collect()
}

/// Runs all of a heat's tests in one launch.
pub fn run(launcher: &Launcher, heat: &Heat, rounds: u64, ours: &Sidecar) -> Result<Vec<Reading>, Failure> {
    let mut tests = Vec::new();
    let wanted = heat.distinct(|row| (row.operation, row.bytes));
    let counts_packets = wanted.iter().any(|&(operation, _)| operation == "packets");
    for (operation, bytes) in wanted {
        tests.push(match operation {
            "send_recv" | "packets" => ("ib_send_lat", "send_recv", bytes, rounds),
            "get" => ("ib_read_lat", operation, bytes, rounds),
            "put_nb" => ("ib_write_bw", operation, bytes, rounds),
            _ => ("ib_read_bw", operation, bytes, rounds),
        });
    }
    tests.dedup();
    let measured = tests.len();
    if counts_packets {
        tests.push(("ib_send_lat", "send_recv", tests[0].2, FEW_ROUNDS));
    }

    // Away from perftest's default port, where someone else's server may listen.
    let first_port = 20_000 + process::id() % 1000 * 10;
    let this = text_of(&env::current_exe().map_err(|cause| cause.to_string())?);
    let mut command = vec![this, "perftest".into(), port_of(ours, 1)?.0.into(), first_port.to_string()];
    let devices = [port_of(ours, 0)?.1, port_of(ours, 1)?.1];
    let mtu = devices.iter().map(|device| device.mtu).min().map(|mtu| format!(" -m {mtu}"));
    for device in devices {
        let gid = device.gid_index.map(|index| format!(" -x {index}"));
        let flags = iter::once(format!("--flags=-F -d {} -i {}", device.name, device.port));
        command.push(flags.chain(gid).chain(mtu.clone()).collect());
    }
    command.extend(tests.iter().map(|(tool, _, bytes, rounds)| match tool.ends_with("_bw") {
        true => format!("{tool} -s {bytes} -n {rounds} -t {WINDOW} -N --output=bandwidth"),
        false => format!("{tool} -s {bytes} -n {rounds} --output=latency"),
    }));
    let output = launcher.run(Layout::Hosts, &command, LONG_LIMIT)?;

    let values = numbers(&output, "figure ");
    if values.len() != tests.len() || !values.iter().all(|value| value.is_normal()) {
        return Err(format!("expected {} figures from perftest:\n{output}", tests.len()).into());
    }
    let reading = |(&(tool, operation, bytes, _), value): (&(&str, _, _, _), f64)| match tool.ends_with("_bw")
    {
        true => Reading::new(tool, operation, bytes, value, Unit::MibPerSecond),
        false => Reading::new(tool, operation, bytes, value * 1e3, Unit::Nanoseconds),
    };
    let mut readings = Vec::from_iter(tests[..measured].iter().zip(values).map(reading));
    if counts_packets {
        let packets = packets_per_round(ours, &output, rounds)?;
        readings.push(Reading::new("ib_send_lat", "packets", tests[0].2, packets, Unit::Packets));
    }
    Ok(readings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn start_up_packets_and_other_ports_do_not_count() {
        let output = "packets a:1 4450\npackets b:1 7\nfigure 3.0\npackets a:1 450\npackets b:1 7\n";
        assert_eq!(difference(output, "a:1", FEW_ROUNDS + 1000), Ok(4.0));
        assert!(difference(output, "b:1", 1000).is_err() && difference(output, "c:1", 1000).is_err());
    }
}
