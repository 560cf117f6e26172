//! Whether a scan took the machine's real network, and whether that network's ports counted errors.

use std::collections::BTreeMap;

use spmd_record::{PortErrors, Sidecar};

use crate::limits::{Limits, PORT_ERRORS};
use crate::{MOST_TRIES, Verdict, units};

/// The counters of a bad cable or port. The others also rise on a network that is only busy.
const LINK_ERRORS: [&str; 6] = [
    "symbol_error",
    "link_error_recovery",
    "link_downed",
    "local_link_integrity_errors",
    "port_rcv_errors",
    "excessive_buffer_overrun_errors",
];

/// A scan that fell back to MPI may have measured TCP in place of the fabric.
pub fn judge_route(scan: &Sidecar, transport: &str, verdict: &mut Verdict) {
    let setting = |name| scan.settings.as_ref()?.get(name).filter(|value| !value.is_empty());
    let is_chosen = setting("SPMD_TRANSPORT").is_some_and(|name| name.trim().eq_ignore_ascii_case("mpi"));
    let fabrics: Option<Vec<&str>> = scan.hosts.iter().map(|host| host.mpi_fabric.as_deref()).collect();
    let route = match (transport, fabrics.as_deref()) {
        ("verbs", fabrics) => {
            if let (Some([fabric, ..]), None) = (fabrics, setting("SPMD_DEVICE")) {
                verdict.doubt(&[], format!("{fabric}: the ranks took another port. Set SPMD_TRANSPORT=mpi"));
            }
            let devices = scan.hosts.iter().flat_map(|host| &host.devices);
            let names = std::collections::BTreeSet::from_iter(devices.map(|device| {
                format!(
                    "{}:{}{}",
                    device.name,
                    device.port,
                    if device.soft_roce { " (Soft-RoCE)" } else { "" }
                )
            }));
            format!("verbs, through {}", units::some_of(names))
        }
        ("mpi", _) if is_chosen => "mpi as was chosen, through MPI's own choice of port".into(),
        ("mpi", Some([fabric, ..])) => format!("mpi, which is the route of {fabric}"),
        ("mpi", _) => {
            let text = "the network: the ranks fell back to MPI, which may be TCP. Mend RDMA as spmd-doctor \
                        says or, if MPI is the route to judge, set SPMD_TRANSPORT=mpi";
            verdict.doubt(&[], text.into());
            "mpi as a fallback, through no RDMA port".into()
        }
        _ => format!("{transport}, within a host"),
    };
    verdict.covers.insert(format!("links over {route}"));
}

fn rise(reading: &PortErrors, counts: impl Fn(&str) -> bool) -> u64 {
    let counters = reading.after.iter().filter(|(name, _)| counts(name));
    counters
        .filter_map(|(name, &now)| now.checked_sub(*reading.before.get(name)?))
        .fold(0, u64::saturating_add)
}

/// How much all error counters of each host rose. A host without readable ones is left out.
pub fn errors_by_host<'r>(readings: &[&'r PortErrors]) -> BTreeMap<&'r str, f64> {
    let mut totals = BTreeMap::new();
    for reading in readings.iter().filter(|reading| !reading.after.is_empty()) {
        *totals.entry(&*reading.host).or_default() += rise(reading, |_| true) as f64;
    }
    totals
}

/// `readings` are those of each port in each scan, in order. Tells whether another scan would settle a doubt.
pub fn judge_ports(readings: &[&PortErrors], limits: &Limits, verdict: &mut Verdict) -> bool {
    if let Some(limit) = limits.absolute(PORT_ERRORS, None) {
        let totals = errors_by_host(readings);
        if readings.is_empty() || readings.iter().any(|reading| reading.after.is_empty()) {
            verdict.doubt(
                &[],
                "port_errors has a limit, but not every host has counters to read. Remove it".into(),
            );
        } else if totals.values().all(|&total| total <= limit) {
            verdict.met.insert(format!("port_errors of every host is {}", PORT_ERRORS.allowed(limit)));
        }
        for (host, total) in totals.into_iter().filter(|&(_, total)| total > limit) {
            verdict.fail(&[host], format!("{host}: {}", PORT_ERRORS.breach(total, limit)));
        }
        return false;
    }
    let mut ports = BTreeMap::<_, Vec<bool>>::new();
    for reading in readings {
        let rose = rise(reading, |name| LINK_ERRORS.iter().any(|error| name.ends_with(error))) > 0;
        ports.entry((&reading.host, &reading.device, reading.port)).or_default().push(rose);
    }
    let mut wants_retest = false;
    for ((host, device, port), rose) in ports {
        let text = format!("{host}: the link errors of {device}:{port} rose");
        if rose.iter().filter(|&&rose| rose).count() > 1 {
            verdict.fail(&[host], format!("{text}, and rose again in a retest. Check its cable"));
        } else if rose.last() == Some(&true) {
            verdict.doubt(&[host], format!("{text}, and were not retested. Run again"));
            wants_retest |= rose.len() < MOST_TRIES;
        }
    }
    wants_retest
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The answer and whether a retest is wanted, after scans in which `counter` rose by so much.
    fn judged(counter: &str, rises: &[u64], limit: &str) -> (&'static str, bool) {
        let readings = Vec::from_iter(rises.iter().map(|rise| PortErrors {
            host: "a".into(),
            before: [(counter.into(), 5)].into(),
            after: [(counter.into(), 5 + rise)].into(),
            ..PortErrors::default()
        }));
        let (mut limits, mut verdict) = (Limits::default(), Verdict::default());
        limits.add(limit).unwrap();
        let wants_retest = judge_ports(&Vec::from_iter(&readings), &limits, &mut verdict);
        assert_eq!(verdict.exclude() == ["a"], verdict.answer().0 == "fail");
        (verdict.answer().0, wants_retest)
    }

    #[test]
    fn link_errors_fail_above_a_limit_or_if_they_rise_again() {
        let (symbol, busy) = ("counters/symbol_error", "hw_counters/rnr_nak_retry_err");
        for (counter, rises, limit, expected) in [
            (symbol, &[0][..], "", ("pass", false)),
            (symbol, &[7], "", ("not judged", true)),
            (symbol, &[0, 0, 0, 0, 7], "", ("not judged", false)),
            (symbol, &[7, 0], "", ("pass", false)),
            (symbol, &[7, 1], "", ("fail", false)),
            (busy, &[7, 7], "", ("pass", false)),
            (symbol, &[7], "port_errors <= 7", ("pass", false)),
            (busy, &[7, 1], "port_errors <= 7", ("fail", false)),
            (symbol, &[], "port_errors <= 0", ("not judged", false)),
        ] {
            assert_eq!(judged(counter, rises, limit), expected, "{counter}, {rises:?}, {limit}");
        }
    }

    #[test]
    fn mpi_is_judged_only_where_it_was_chosen_or_is_the_fabrics_route() {
        let answer = |setting: &str, fabrics: [Option<&str>; 2]| {
            let (mut scan, mut verdict) = (Sidecar::default(), Verdict::default());
            scan.settings = Some([("SPMD_TRANSPORT".into(), setting.into())].into());
            scan.hosts = vec![Default::default(); 2];
            scan.hosts
                .iter_mut()
                .zip(fabrics)
                .for_each(|(host, name)| host.mpi_fabric = name.map(Into::into));
            judge_route(&scan, "mpi", &mut verdict);
            verdict.answer().0
        };
        assert_eq!([answer("mpi", [None; 2]), answer("auto", [Some("Slingshot"); 2])], ["pass"; 2]);
        assert_eq!([answer("auto", [None; 2]), answer("", [Some("Slingshot"), None])], ["not judged"; 2]);
    }
}
