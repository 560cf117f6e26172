//! The error counters of the RDMA ports, before and after the scan.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use spmd::{RdmaPort, World};
use spmd_record::PortErrors;

use spmd_bench::{Bench, Result, control};

/// Each driver names its counters as it likes. Those that count trouble have one of these parts.
const TROUBLE: &[&str] = &[
    "cnp_ignored",
    "discard",
    "downed",
    "drop",
    "duplicate",
    "err",
    "nak",
    "out_of_",
    "overrun",
    "retrans",
    "retry",
    "rnr",
    "timeout",
];

/// The rate of a link.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PortRate {
    pub bytes_per_s: f64,
    pub is_emulated: bool,
}

impl PortRate {
    /// Collective: that of the median rank, so that a port which trained low is slow beside it.
    pub fn typical(world: &World) -> Result<Option<Self>> {
        let rate = |port: &RdmaPort| {
            Some(Self { bytes_per_s: port.gbit_per_s? * 0.125e9, is_emulated: port.software })
        };
        control::decide(world, world.rdma_port().and_then(rate), |all| {
            let mut rates = Vec::from_iter(all.into_iter().flatten());
            rates.sort_by(|a, b| a.bytes_per_s.total_cmp(&b.bytes_per_s));
            rates.get(rates.len() / 2).copied()
        })
    }
}

/// This rank's port, as it was before the scan.
pub struct PortWatch(Option<(PathBuf, PortErrors)>);

impl PortWatch {
    /// Reads the counters of the port that this rank uses, if it uses one.
    pub fn start(world: &World) -> Self {
        Self(world.rdma_port().map(|port| {
            let folder =
                PathBuf::from(format!("/sys/class/infiniband/{}/ports/{}", port.device, port.number));
            let errors = PortErrors {
                host: control::host(world).into(),
                device: port.device.clone(),
                port: port.number,
                before: read(&folder),
                after: BTreeMap::new(),
            };
            (folder, errors)
        }))
    }

    /// Collective: reads them again, puts both readings in the sidecar and prints what rose.
    pub fn finish(self, bench: &mut Bench) -> Result<()> {
        let mine = self.0.map(|(folder, errors)| PortErrors { after: read(&folder), ..errors });
        let mut ports = Vec::from_iter(control::gather(bench.world(), mine)?.into_iter().flatten());
        let lines = describe(&mut ports);
        if let Some(sidecar) = bench.sidecar() {
            sidecar.port_errors = ports;
        }
        bench.print(&lines.join("\n"))
    }
}

/// The counters that can be read, by their paths within the port's folder.
fn read(port: &Path) -> BTreeMap<String, u64> {
    let mut counters = BTreeMap::new();
    for folder in ["counters", "hw_counters"] {
        for entry in fs::read_dir(port.join(folder)).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if TROUBLE.iter().any(|part| name.to_lowercase().contains(part))
                && let Some(count) = fs::read_to_string(entry.path()).ok().and_then(|t| t.trim().parse().ok())
            {
                counters.insert(format!("{folder}/{name}"), count);
            }
        }
    }
    counters
}

/// Keeps one reading of a port that several ranks share, and says what rose.
fn describe(ports: &mut Vec<PortErrors>) -> Vec<String> {
    ports.sort_by(|a, b| (&a.host, &a.device, a.port).cmp(&(&b.host, &b.device, b.port)));
    ports.dedup_by(|a, b| (&a.host, &a.device, a.port) == (&b.host, &b.device, b.port));
    let mut lines = Vec::new();
    for PortErrors { host, device, port, before, after } in ports.iter() {
        let place = format!("port errors: {device}:{port} on {host}");
        if before.is_empty() || after.is_empty() {
            lines.push(format!("{place}: unknown, since sysfs has no readable counters"));
        }
        for (name, now) in after {
            if let Some(then) = before.get(name).filter(|&then| then < now) {
                lines.push(format!("{place}: {name} rose from {then} to {now}"));
            }
        }
    }
    match ports.len() {
        0 => lines.push("port errors: no RDMA port is in use".into()),
        count if lines.is_empty() => lines.push(format!("port errors: none rose on {count} ports")),
        _ => {}
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_error_counters_that_rose_are_reported_and_once_a_port() {
        let port = spmd_harness::scratch();
        let set = |name: &str, text: &str| {
            let path = port.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let blank = PortErrors { host: "a".into(), device: "mlx5_0".into(), port: 1, ..Default::default() };
        let unknown = PortErrors { before: read(port.path()), after: read(port.path()), ..blank.clone() };
        assert!(describe(&mut vec![unknown])[0].contains("mlx5_0:1 on a: unknown"));

        set("counters/symbol_error", "2\n");
        set("counters/link_downed", "1\n");
        set("counters/port_rcv_errors", "N/A (no PMA)\n");
        set("counters/port_xmit_data", "5\n");
        set("hw_counters/out_of_sequence", "0\n");
        let before = read(port.path());
        assert_eq!(before.len(), 3);
        let quiet = PortErrors { before: before.clone(), after: before.clone(), ..blank.clone() };
        assert_eq!(describe(&mut vec![quiet]), ["port errors: none rose on 1 ports"]);

        set("counters/symbol_error", "9\n");
        set("counters/port_xmit_data", "500\n");
        set("hw_counters/out_of_sequence", "1\n");
        let mut ports = vec![PortErrors { before, after: read(port.path()), ..blank }; 2];
        let expected = [
            "port errors: mlx5_0:1 on a: counters/symbol_error rose from 2 to 9",
            "port errors: mlx5_0:1 on a: hw_counters/out_of_sequence rose from 0 to 1",
        ];
        assert_eq!(describe(&mut ports), expected);
        assert_eq!(ports.len(), 1);
    }
}
