//! The results folder. It names no host and no path, so that it can be published.

use std::fs;
use std::path::Path;

use spmd_record::Sidecar;

use crate::Result;
use crate::contest::Contest;
use crate::figures::common_distances;
use crate::plan::{Heat, Layout, Program};
use crate::table::tables;

pub const TABLE: &str = "table.md";

pub fn report(heats: &[Heat], contest: &Contest, launches: usize) -> String {
    let mut text = format!(
        "Launches of each contestant: {launches}. A figure is the median of their samples, one way for pingpong. The ratio is \
         ours over the best peer's. The limit is two bare processes, and on the MPI route the same MPI with \
         `MPI_THREAD_FUNNELED`.\n\n"
    );
    let is_a_pair = |heat: &Heat| matches!(heat.layout, Layout::Pair | Layout::PairAmongMany);
    let (pairs, others): (Vec<_>, Vec<_>) =
        heats.iter().cloned().partition(|heat| is_a_pair(heat) && heat.program == Program::Loops);
    text += &tables(&others, &contest.figures, None);
    for ns in common_distances(&contest.figures) {
        let probed = || contest.figures.iter().filter(|figure| figure.reading.distances.is_some());
        let (kept, all) =
            (probed().filter(|figure| figure.reading.is_at(Some(ns))).count(), probed().count());
        text += &format!(
            "# Cores {ns:.0} ns apart\n\nThe {kept} of {all} samples in which 64 cache lines passed between the two ranks in about that time.\n\n"
        );
        text += &tables(&pairs, &contest.figures, Some(ns));
    }
    let mut devices = contest.on_two_hosts.iter().flat_map(|run| &run.hosts).flat_map(|host| &host.devices);
    let emulated = devices.any(|device| device.soft_roce).then_some(
        "The verbs rows are **emulated**: Soft-RoCE is software, and its times say nothing about hardware.",
    );
    for note in emulated.into_iter().chain(contest.notes.iter().map(String::as_str)) {
        text += &format!("{note}\n\n");
    }
    text
}

pub fn write(folder: &Path, report: &str, contest: &Contest) -> Result<()> {
    let figures = figures(contest).map_err(|cause| cause.to_string())?;
    let machine = machine(contest);
    for (name, bytes) in
        [(TABLE, report.as_bytes()), ("launches.csv", &figures), ("machine.md", machine.as_bytes())]
    {
        let path = folder.join(name);
        fs::write(&path, bytes).map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
    }
    Ok(())
}

fn figures(contest: &Contest) -> csv::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(
        "heat,launch,role,contestant,operation,bytes,alignment,value,unit,page_before_ns,page_after_ns"
            .split(','),
    )?;
    for figure in &contest.figures {
        let (who, it) = ((figure.heat, figure.launch + 1, figure.role), &figure.reading);
        let value = format!("{:.3}", it.value);
        let distances = it.distances.map(|[before, after]| (before, after)).unzip();
        writer.serialize((
            who,
            &it.contestant,
            &it.operation,
            it.bytes,
            it.alignment,
            value,
            it.unit,
            distances,
        ))?;
    }
    Ok(writer.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

fn machine(contest: &Contest) -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let fact = |key| {
        cpus.lines().find_map(|line| Some(line.strip_prefix(key)?.split_once(": ")?.1)).unwrap_or("unknown")
    };
    let (name, family, model) = (fact("model name"), fact("cpu family"), fact("model\t"));
    let mut text = format!("# Machine and versions\n\n- CPU: {name}, family {family}, model {model}\n");
    text.extend(contest.on_two_hosts.as_ref().map(|run| format!("\n## Verbs\n\n{}", describe(run))));
    text += "\n## Contestants\n\n";
    text.extend(contest.versions.iter().map(|version| format!("- {version}\n")));
    text
}

fn describe(run: &Sidecar) -> String {
    fn known(value: &Option<impl ToString>) -> String {
        value.as_ref().map_or("unknown".into(), ToString::to_string)
    }
    let modified = if run.modified == Some(true) { ", modified" } else { "" };
    let mpi = &run.mpi_library;
    let mut text = format!(
        "- Date: {}\n- spmd {}, commit {:.12}{modified}, {} build, {}\n- Started by {}\n",
        run.started_utc,
        run.version,
        known(&run.commit),
        known(&run.profile),
        known(&run.compiler),
        mpi.split([',', '\n']).next().unwrap_or_default(),
    );
    for host in &run.hosts {
        let cpus = Vec::from_iter(host.binding.iter().map(|binding| &binding.cpus));
        text +=
            &format!("- Host: {}, Linux {}, ranks on CPUs {cpus:?}\n", known(&host.cpu), known(&host.kernel));
        for device in &host.devices {
            let kind = if device.soft_roce { "Soft-RoCE, emulated" } else { &device.link_layer };
            let (mtu, gid) = (device.mtu, known(&device.gid_index));
            text += &format!("  - {}:{} ({kind}), MTU {mtu}, GID index {gid}\n", device.name, device.port);
        }
    }
    text
}
