//! The text that `spmd-doctor` prints.

use std::fmt::Display;

use spmd_record::Binding;

use crate::facts::{Host, Port};
use crate::findings::{Diagnosis, Severity, limit_text};
use spmd_bench::sizes::readable;

pub fn text(diagnoses: &[Diagnosis]) -> String {
    let mut text = String::new();
    for Diagnosis { host, unlike_majority, findings } in diagnoses {
        text += &format!("{}{}\n", host.name, if *unlike_majority { " (unlike the others)" } else { "" });
        let findings = findings.iter().map(|finding| match finding.severity {
            Severity::Problem => ("PROBLEM", finding.text.clone()),
            Severity::Warning => ("warning", finding.text.clone()),
        });
        for (label, value) in findings.chain(facts(host)) {
            text += &format!("  {label:<16} {value}\n");
        }
        text.push('\n');
    }
    let unlike = diagnoses.iter().filter(|diagnosis| diagnosis.unlike_majority).count();
    let faulty = diagnoses.iter().filter(|diagnosis| diagnosis.has_problem()).count();
    text + &format!("hosts: {}, unlike the others: {unlike}, with problems: {faulty}", diagnoses.len())
}

fn facts(host: &Host) -> Vec<(&'static str, String)> {
    let size = |bytes: u64| readable(bytes.into());
    let mut lines = vec![
        ("CPU", format!("{}, cores: {}", known(host.cpu.as_ref()), known(host.cores))),
        ("memory", known(host.memory_bytes.map(size))),
        ("kernel", known(host.kernel.as_ref())),
    ];
    lines.extend(host.bindings.iter().map(|binding| ("binding", binding_text(binding))));
    let ports = host.ports.iter().enumerate();
    lines.extend(ports.map(|(index, port)| ("RDMA port", port_text(port, host.chosen == Ok(index)))));
    let pcie = |port: &Port| {
        port.pcie.map(|(link, best)| ("PCIe", format!("{}: {link}, of at most {best}", port.name)))
    };
    lines.extend(host.ports.iter().filter_map(pcie));
    if host.ports.is_empty() {
        lines.push(("RDMA port", "none".into()));
    }
    let shm = match &host.shm_free_bytes {
        Ok(free) => format!("{} free", size(*free)),
        Err(why) => why.clone(),
    };
    let access = |opened: &Result<(), String>| match opened {
        Ok(()) => "available".into(),
        Err(why) => format!("unavailable: {why}"),
    };
    lines.extend([
        ("locked memory", limit_text(host.lockable_bytes)),
        ("/dev/shm", shm),
        ("CPU counters", access(&host.cpu_counters)),
        ("memory counters", access(&host.memory_counters)),
    ]);
    lines
}

fn binding_text(binding @ Binding { rank, pinned, shared, .. }: &Binding) -> String {
    let how = match (shared, pinned) {
        (true, _) => "shared",
        (_, true) => "pinned by the program",
        _ => "as launched",
    };
    format!("rank {rank} on CPU {} ({how})", binding.cpu_list())
}

fn port_text(port: &Port, chosen: bool) -> String {
    format!(
        "{}{}: {}, {}, rate {}, MTU {}, GID {}, NUMA node {}, firmware {}",
        port.name,
        if chosen { " (chosen)" } else { "" },
        if port.active { "active" } else { "down" },
        port.link_layer,
        known(port.gbit_per_s.map(|rate| format!("{rate} Gbit/s"))),
        port.mtu,
        port.gid.map_or("none".into(), |(index, address)| format!("{index} ({address})")),
        known(port.numa_node),
        known(Some(&port.firmware).filter(|version| !version.is_empty())),
    )
}

fn known(value: Option<impl Display>) -> String {
    value.map_or("unknown".into(), |value| value.to_string())
}
