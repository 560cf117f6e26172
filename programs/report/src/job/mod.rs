//! The verdict on a job: a pure function of its folder.

pub mod folder;
pub mod page;
mod speeds;

use std::collections::{BTreeMap, BTreeSet};

use spmd_record::Sidecar;
use spmd_verdict::limits::{OF_HOSTS, OF_THE_MACHINE};
use spmd_verdict::links::{Pair, Purpose, Scan, Trial};
use spmd_verdict::{Verdict, network};

use self::folder::{Folder, is_called};
use crate::study::{Run, Study};
use crate::{Result, units};

/// Also returns the programs that would settle a doubt if they ran again.
pub fn judge(folder: &Folder, study: &Study) -> Result<(Verdict, BTreeSet<&'static str>)> {
    let mut verdict = Verdict { only_measures: !folder.is_acceptance(), ..Verdict::default() };
    let scanned =
        sidecars(study, "linkscan").flat_map(|sidecar| &sidecar.hosts).map(|host| (&host.name, &host.node));
    for (host, node) in folder.examinations.iter().map(|seen| (&seen.host, &seen.node)).chain(scanned) {
        verdict.nodes.extend(node.clone().map(|node| (host.clone(), node)));
    }
    judge_steps(folder, study, &mut verdict);
    let mut retests = BTreeSet::new();
    if verdict.only_measures {
        return Ok((verdict, retests));
    }
    for seen in &folder.examinations {
        seen.problems
            .iter()
            .for_each(|problem| verdict.fail(&[&seen.host], format!("{}: {problem}", seen.host)));
    }
    folder.unreadable.iter().for_each(|fault| verdict.doubt(&[], fault.clone()));
    for run in study.runs_of("linkscan") {
        judge_scan(folder, run, &mut verdict)?;
    }
    let readings = Vec::from_iter(sidecars(study, "linkscan").flat_map(|sidecar| &sidecar.port_errors));
    network::judge_ports(&readings, &folder.limits, &mut verdict);
    for quantity in
        OF_HOSTS.into_iter().chain(OF_THE_MACHINE.into_iter().filter(|&quantity| folder.limits.has(quantity)))
    {
        if speeds::judge(study, quantity, &folder.limits, &mut verdict) {
            retests.insert(quantity.program);
        }
    }
    judge_coverage(folder, study, &mut verdict);
    Ok((verdict, retests))
}

/// Those of the runs that finished.
fn sidecars<'s>(study: &'s Study, program: &str) -> impl Iterator<Item = &'s Sidecar> + use<'s> {
    study.runs_of(program).into_iter().flat_map(|run| &run.sidecar).filter(|sidecar| sidecar.finished)
}

fn judge_steps(folder: &Folder, study: &Study, verdict: &mut Verdict) {
    // Older jobs listed their verdict and their page as steps.
    let (last, steps): (Vec<_>, Vec<_>) =
        folder.steps.iter().partition(|(name, _)| ["verdict", "report"].contains(&&**name));
    for (name, outcome) in &steps {
        match &**outcome {
            "finished" | "passed" => {}
            "left out" if verdict.only_measures => {}
            "left out" => verdict.doubt(&[], format!("{name} was left out. Take it out of LEAVE_OUT")),
            _ => verdict.fail(&[], format!("the step {name} {outcome}: see {name}.log")),
        }
    }
    if !folder.has_plan() && last.is_empty() {
        verdict.doubt(&[], "the job did not run to its end. Run it again".into());
    }
    let planned = Vec::from_iter(folder.planned("step").filter_map(|step| step.split_once(' ')));
    for &(name, program) in &BTreeSet::from_iter(planned.iter().copied()) {
        let is_its = |step: &str| planned.contains(&(step, program));
        let finished = steps.iter().filter(|(step, outcome)| is_its(step) && outcome == "finished").count();
        let results = if program == "spmd-doctor" {
            folder.examinations.len()
        } else {
            sidecars(study, program).count()
        };
        if steps.iter().filter(|(step, _)| step == name).count()
            < planned.iter().filter(|(step, _)| *step == name).count()
        {
            verdict.doubt(&[], format!("the step {name} has not run. Run the job to its end"));
        } else if results < finished {
            let text = format!("{program}: its launcher returned 0, but a finished result is missing");
            verdict.doubt(&[], format!("{text}. Check LAUNCHER, and whether the job was signalled"));
        }
    }
    for host in &folder.silent {
        verdict.fail(&[host], format!("{host} stopped answering"));
    }
    for run in &study.runs {
        run.corrupt.iter().for_each(|ends| {
            verdict.fail_wrong_data(&run.program, &Vec::from_iter(ends.iter().map(String::as_str)))
        });
    }
}

fn judge_scan(folder: &Folder, run: &Run, verdict: &mut Verdict) -> Result<()> {
    let Some(sidecar) = run.sidecar.as_ref().filter(|sidecar| sidecar.finished) else {
        verdict
            .doubt(&[], format!("the links: linkscan {} did not finish, or lacks its JSON file", run.name()));
        return Ok(());
    };
    // An older scan does not record the limits that it failed by.
    if sidecar.limits.is_none() && !sidecar.slow.is_empty() {
        let hosts = Vec::from_iter(sidecar.exclude.iter().map(String::as_str));
        sidecar
            .slow
            .iter()
            .for_each(|cause| verdict.fail(&hosts, format!("slow: {}", cause.replace("MB/sec", "MiB/s"))));
        return Ok(());
    }
    let mut trials = BTreeMap::<_, Vec<Trial>>::new();
    for points in run.points.chunk_by(|a, b| a.case == b.case) {
        let case = &points[0].case;
        let purpose = match (case.is("retest"), case.word("verdict")) {
            (false, _) => Purpose::Round,
            (true, "reference") => Purpose::Reference,
            (true, _) => Purpose::Suspect,
        };
        trials.entry((case.transport.clone(), case.operation.clone(), case.bytes)).or_default().extend(
            points.iter().map(|point| Trial {
                pair: Pair { from: point.rank, to: point.peer.unwrap_or(point.rank) },
                purpose,
                ns: [point.median_ns, point.p99_ns],
                disturbed: point.disturbed.clone(),
            }),
        );
    }
    let limits = folder.limits.and(sidecar.limits.as_deref().unwrap_or_default())?;
    let is_from_buffers = run.points[0].case.word("memory") != "heap";
    Scan { sidecar, trials: &trials, is_from_buffers }.judge(&limits, verdict);
    Ok(())
}

/// Whether every planned host was measured, on all its cores and through each of its ports.
fn judge_coverage(folder: &Folder, study: &Study, verdict: &mut Verdict) {
    if !folder.has_plan() {
        let text = "the cores and ports: a folder without plan.txt can't show that all were measured";
        return verdict.doubt(&[], format!("{text}. Run the job again"));
    }
    let (planned, mut cores) = (folder.planned("host").count(), BTreeSet::new());
    if sidecars(study, "linkscan").all(|scan| scan.ranks < planned) {
        verdict.doubt(
            &[],
            format!("the links: no scan has all {planned} hosts. Run again on those that answer"),
        );
    }
    let roofs = OF_HOSTS.map(|quantity| speeds::measured(study, quantity));
    let mut lacking = BTreeMap::<String, Vec<&str>>::new();
    for host in &folder.examinations {
        let name: &str = &host.host;
        let mut lack = |text: String| lacking.entry(text).or_default().push(name);
        let seen =
            |program| sidecars(study, program).flat_map(|run| &run.hosts).filter(|seen| seen.name == name);
        let cpus = |seen: &spmd_record::Host| {
            BTreeSet::from_iter(seen.binding.iter().flat_map(|rank| &rank.cpus)).len().min(seen.binding.len())
        };
        let used = seen("roofline")
            .map(cpus)
            .min()
            .filter(|_| roofs.iter().all(|roof| roof.contains_key(name)))
            .unwrap_or(0);
        cores.insert(used);
        if folder.cores(host).is_none_or(|cores| used < cores) {
            let all = folder.cores(host).map_or("an unknown number of".into(), |cores| cores.to_string());
            let remedy = "Ask for whole nodes; under PBS, set RANKS_PER_NODE to their cores";
            lack(format!("roofline ran on {used} of {all} cores. {remedy}"));
        }
        let scanned = BTreeSet::from_iter(
            seen("linkscan")
                .flat_map(|seen| &seen.devices)
                .map(|used| format!("{}:{}", used.name, used.port)),
        );
        // Without verbs, the route's own finding says what was judged.
        for port in
            folder.ports(host).into_iter().filter(|port| !scanned.is_empty() && !scanned.contains(*port))
        {
            lack(format!("{port} was not scanned. List the ports that count in PORTS"));
        }
        for port in folder.planned("port").filter(|name| !host.ports.iter().any(|port| is_called(port, name)))
        {
            lack(format!("{port} was to be judged, but is no usable port. Check its name and its link"));
        }
    }
    for (text, hosts) in lacking {
        verdict.doubt(&hosts, format!("{}: {text}", units::some_of(hosts.clone())));
    }
    let cores = units::some_of(cores.iter().map(usize::to_string));
    verdict
        .covers
        .insert(format!("{}, with {cores} core(s) each", units::count(folder.examinations.len(), "host")));
}

/// What `launch/job` is to do next: the ranks that fill a host, the ports to scan, and the programs to retest.
pub fn advice(folder: &Folder, retests: &BTreeSet<&str>) -> String {
    let hosts = &folder.examinations;
    // Several names may be one machine.
    let names_per_host = (folder.planned("host").count() / hosts.len().max(1)).max(1);
    let cores =
        hosts.iter().filter_map(|host| folder.cores(host)).min().map(|cores| (cores / names_per_host).max(1));
    let mut ports = hosts.first().map_or(Vec::new(), |host| folder.ports(host));
    ports.retain(|port| hosts.iter().all(|host| host.ports.contains(port)));
    let mut text = String::from_iter(cores.map(|cores| format!("cores {cores}\n")));
    if hosts.iter().any(|host| host.ports.len() > 1) {
        text.extend(ports.iter().map(|port| format!("port {port}\n")));
    }
    text.extend(retests.iter().map(|program| format!("retest {program}\n")));
    text
}
