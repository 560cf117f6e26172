//! How runs were made, as named facts.

use std::collections::BTreeSet;

use spmd_record::{Binding, Device, Host, Sidecar};

use crate::study::Run;
use crate::units;
use crate::units::printable;

/// A name, and the values found for it. It has none where that is unknown.
pub type Fact = (&'static str, BTreeSet<String>);

/// The same names in the same order, whatever the runs.
pub fn facts(runs: &[&Run]) -> Vec<Fact> {
    let sidecars = || runs.iter().filter_map(|run| run.sidecar.as_ref());
    let hosts = || sidecars().flat_map(|sidecar| &sidecar.hosts);
    let devices = || hosts().flat_map(|host| &host.devices);
    let first_line = |text: &str| text.lines().next().unwrap_or_default().to_owned();
    vec![
        fact("transport", runs.iter().flat_map(|run| run.transports())),
        host_names(runs),
        fact("CPU", hosts().flat_map(|host| &host.cpu)),
        fact("binding", hosts().map(binding)),
        fact("kernel", hosts().flat_map(|host| &host.kernel)),
        fact("device", devices().map(device)),
        fact("firmware", devices().flat_map(|device| &device.firmware)),
        fact("MPI", sidecars().map(|sidecar| first_line(&sidecar.mpi_library))),
        fact("build", sidecars().map(build)),
        fact("compiler", sidecars().flat_map(|sidecar| &sidecar.compiler)),
    ]
}

/// Each as `NAME=value`. `None` unless some run recorded them.
pub fn settings(runs: &[Run]) -> Option<BTreeSet<String>> {
    let mut all = runs.iter().filter_map(|run| run.sidecar.as_ref()?.settings.as_ref()).peekable();
    all.peek()?;
    Some(all.flatten().map(|(name, value)| printable(&format!("{name}={value}"))).collect())
}

pub fn host_names(runs: &[&Run]) -> Fact {
    fact("hosts", runs.iter().flat_map(|run| run.hosts.values()))
}

/// The program and its arguments, without those that only name the results.
pub fn command(run: &Run) -> Option<String> {
    let (mut words, mut arguments) = (vec![&*run.program], run.sidecar.as_ref()?.command.iter().skip(1));
    while let Some(argument) = arguments.next() {
        match argument.split('=').next() {
            Some("--csv" | "--label") if argument.contains('=') => {}
            Some("--csv" | "--label") => _ = arguments.next(),
            _ => words.push(argument),
        }
    }
    Some(printable(&words.join(" ")))
}

fn fact(name: &'static str, values: impl Iterator<Item = impl AsRef<str>>) -> Fact {
    (name, values.map(|value| printable(value.as_ref().trim())).filter(|value| !value.is_empty()).collect())
}

fn build(sidecar: &Sidecar) -> String {
    let commit = sidecar.commit.as_ref().map(|commit| format!("commit {commit:.10}"));
    let modified = (sidecar.modified == Some(true)).then(|| "modified".into());
    let parts = [Some(sidecar.version.clone()), commit, modified, sidecar.profile.clone()];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

fn device(device: &Device) -> String {
    let rate = device.gbit_per_s.map_or(String::new(), |rate| format!(" {rate} Gbit/s"));
    let gid = device.gid_index.map_or(String::new(), |index| format!(" GID {index}"));
    let kind = if device.soft_roce { "Soft-RoCE" } else { &device.link_layer };
    format!("{}:{} ({kind}{rate} MTU {}{gid})", device.name, device.port, device.mtu)
}

/// The CPUs of a host's ranks, such as `CPUs 0-3 | 4-7`.
fn binding(host: &Host) -> String {
    let shared = if host.binding.iter().any(|binding| binding.shared) { ", shared" } else { "" };
    let ranks = units::count(host.binding.len(), "rank");
    format!(
        "{ranks} on CPUs {}{shared}",
        Vec::from_iter(host.binding.iter().map(Binding::cpu_list)).join(" | ")
    )
}
