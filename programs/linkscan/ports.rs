//! The error counters of the RDMA ports, before and after the scan.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use spmd::World;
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

    /// Collective: reads them again, and adds both readings of each port to the sidecar.
    pub fn finish(self, bench: &mut Bench) -> Result<()> {
        let mine = self.0.map(|(folder, errors)| PortErrors { after: read(&folder), ..errors });
        let all = control::gather(bench.world(), mine)?.into_iter().flatten();
        // Several ranks may share a port.
        let ports =
            BTreeMap::from_iter(all.map(|port| ((port.host.clone(), port.device.clone(), port.port), port)));
        if let Some((_, sidecar)) = bench.recorded() {
            sidecar.port_errors.extend(ports.into_values());
        }
        Ok(())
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

/// A line for each counter that rose.
pub fn describe(readings: &[PortErrors]) -> String {
    let mut text = String::new();
    for PortErrors { host, device, port, before, after } in readings {
        let place = format!("port errors: {device}:{port} on {host}");
        if before.is_empty() || after.is_empty() {
            text += &format!("{place}: unknown, since sysfs has no readable counters\n");
        }
        for (name, now) in after {
            if let Some(then) = before.get(name).filter(|&then| then < now) {
                text += &format!("{place}: {name} rose from {then} to {now}\n");
            }
        }
    }
    if text.is_empty() && !readings.is_empty() { "port errors: none rose\n".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_error_counters_that_rose_are_reported() {
        let port = spmd_harness::scratch();
        let set = |name: &str, text: &str| {
            let path = port.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let blank = PortErrors { host: "a".into(), device: "mlx5_0".into(), port: 1, ..Default::default() };
        let unknown = PortErrors { before: read(port.path()), after: read(port.path()), ..blank.clone() };
        assert!(describe(&[unknown]).contains("mlx5_0:1 on a: unknown"));

        set("counters/symbol_error", "2\n");
        set("counters/link_downed", "1\n");
        set("counters/port_rcv_errors", "N/A (no PMA)\n");
        set("counters/port_xmit_data", "5\n");
        set("hw_counters/out_of_sequence", "0\n");
        let before = read(port.path());
        assert_eq!(before.len(), 3);
        let quiet = PortErrors { before: before.clone(), after: before.clone(), ..blank.clone() };
        assert_eq!(describe(&[quiet]), "port errors: none rose\n");

        set("counters/symbol_error", "9\n");
        set("counters/port_xmit_data", "500\n");
        set("hw_counters/out_of_sequence", "1\n");
        let ports = [PortErrors { before, after: read(port.path()), ..blank }];
        let expected = [
            "port errors: mlx5_0:1 on a: counters/symbol_error rose from 2 to 9",
            "port errors: mlx5_0:1 on a: hw_counters/out_of_sequence rose from 0 to 1",
        ];
        assert_eq!(Vec::from_iter(describe(&ports).lines()), expected);
    }
}
