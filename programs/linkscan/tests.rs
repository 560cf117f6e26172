//! The diagnosis, on made-up machines with seeded noise.

use crate::blame::{Cause, Place};
use crate::diagnosis::{Diagnosis, Limits, TRIES, WITNESSES, diagnose};
use crate::probe::Operation;
use crate::report::{Group, Report};
use crate::schedule::Pair;

const HEALTHY_NS: f64 = 1000.0;
const RELATIVE: Limits = Limits { factor: 1.5, absolute_ns: None };
const ABSOLUTE: Limits = Limits { absolute_ns: Some(1400.0), ..RELATIVE };

#[derive(Clone, Copy)]
struct Machine {
    hosts: usize,
    ranks_per_host: usize,
    limits: Limits,
    /// How much slower pairs are together than alone.
    contention: f64,
    /// The chance that a pair is ten times slower in the scan, by accident.
    hiccups: f64,
}

const MACHINE: Machine =
    Machine { hosts: 16, ranks_per_host: 1, limits: RELATIVE, contention: 1.0, hiccups: 0.02 };

struct Outcome {
    diagnosis: Diagnosis,
    retests: usize,
    text: String,
}

impl Machine {
    /// Scans the pairs that cross hosts. `slowdown` gets the sender and the receiver.
    fn scan(self, seed: u64, slowdown: impl Fn(usize, usize) -> f64) -> Outcome {
        let mut random = fastrand::Rng::with_seed(seed);
        let ranks = self.hosts * self.ranks_per_host;
        let host_of = Vec::from_iter((0..ranks).map(|rank| rank / self.ranks_per_host));
        let time = |pair: Pair, noise: f64| HEALTHY_NS * slowdown(pair.from, pair.to) * (0.9 + 0.2 * noise);
        let pairs = (0..ranks).flat_map(|from| (0..ranks).map(move |to| Pair { from, to }));
        let scan = Vec::from_iter(pairs.filter(|pair| host_of[pair.from] != host_of[pair.to]).map(|pair| {
            let hiccup = if random.f64() < self.hiccups { 10.0 } else { 1.0 };
            (pair, time(pair, random.f64()) * self.contention * hiccup)
        }));
        let mut retests = 0;
        let retest = |pair, _| {
            retests += 1;
            Ok(time(pair, random.f64()))
        };
        let diagnosis = diagnose(&scan, &host_of, self.limits, retest).unwrap();

        let names = Vec::from_iter(host_of.iter().map(|host| format!("n{host}")));
        let (transport, operation, limits) = ("verbs".into(), Operation::Bandwidth, self.limits);
        let (scan, host_of, nodes) = (&scan, &host_of, &names);
        let group = Group {
            transport,
            operation,
            bytes: 4096,
            limits,
            share: None,
            lacks_port: false,
            scan,
            host_of,
            nodes,
        };
        let mut report = Report::default();
        report.add(&group, &diagnosis, |rank| &names[rank]);
        Outcome { diagnosis, retests, text: report.text() }
    }

    /// For many seeds, pairs that are three times slower must yield exactly these causes and hosts.
    #[track_caller]
    fn assert_finds(self, is_slow: impl Fn(usize, usize) -> bool, causes: &[Cause], exclude: &str) {
        for seed in 0..50 {
            let outcome = self.scan(seed, |from, to| if is_slow(from, to) { 3.0 } else { 1.0 });
            assert_eq!(outcome.causes(), causes, "seed {seed}: {}", outcome.text);
            let verdict = if causes.is_empty() { "pass" } else { "fail" };
            let ending = format!("\nverdict: {verdict}\nexclude: {exclude}");
            assert!(outcome.text.ends_with(&ending), "seed {seed}: {}", outcome.text);
        }
    }
}

impl Outcome {
    fn causes(&self) -> Vec<Cause> {
        self.diagnosis.findings.iter().map(|finding| finding.cause).collect()
    }
}

fn link(a: usize, b: usize) -> Cause {
    Cause::Link(Place::Host(a), Place::Host(b))
}

#[test]
fn a_clean_machine_passes_despite_hiccups() {
    MACHINE.assert_finds(|_, _| false, &[], "");
    Machine { hiccups: 0.3, limits: ABSOLUTE, ..MACHINE }.assert_finds(|_, _| false, &[], "");
    assert_eq!(Machine { hiccups: 0.0, ..MACHINE }.scan(0, |_, _| 1.0).retests, 0);
}

#[test]
fn senders_receivers_and_links_are_told_apart() {
    for hosts in [5, 8, 33] {
        let machine = Machine { hosts, ..MACHINE };
        machine.assert_finds(|from, _| from == 2, &[Cause::Sender(2)], "n2");
        machine.assert_finds(|_, to| to == 2, &[Cause::Receiver(2)], "n2");
        machine.assert_finds(|from, to| from == 2 || to == 2, &[Cause::Sender(2), Cause::Receiver(2)], "n2");
        machine.assert_finds(|from, to| (from, to) == (3, 1), &[link(1, 3)], "n1,n3");
    }
    let smallest = Machine { hosts: 4, hiccups: 0.0, ..MACHINE };
    smallest.assert_finds(|from, to| from == 0 || to == 0, &[Cause::Sender(0), Cause::Receiver(0)], "n0");
}

#[test]
fn several_faults_are_found_at_once() {
    let is_slow = |from, to| from == 1 || to == 4 || (from, to) == (7, 8);
    MACHINE.assert_finds(is_slow, &[Cause::Sender(1), Cause::Receiver(4), link(7, 8)], "n1,n4,n7,n8");
    let text = MACHINE.scan(0, |from, to| if is_slow(from, to) { 3.0 } else { 1.0 }).text;
    for finding in ["rank 1 on n1 as sender", "rank 4 on n4 as receiver", "from rank 7 on n7 to rank 8 on n8"]
    {
        assert!(text.contains(finding), "{text}");
    }
}

#[test]
fn the_ranks_of_a_host_share_its_faults() {
    let machine = Machine { hosts: 6, ranks_per_host: 4, ..MACHINE };
    machine.assert_finds(|from, _| from / 4 == 1, &[4, 5, 6, 7].map(Cause::Sender), "n1");
    machine.assert_finds(|from, to| (from / 4, to / 4) == (1, 3), &[link(1, 3)], "n1,n3");
}

#[test]
fn a_host_near_the_limit_does_not_condemn_its_peers() {
    for seed in 0..50 {
        let outcome =
            Machine { hosts: 64, ..MACHINE }.scan(seed, |from, _| if from == 9 { 1.65 } else { 1.0 });
        assert_eq!(outcome.causes(), [Cause::Sender(9)], "seed {seed}");
    }
}

#[test]
fn a_uniformly_slow_machine_fails_only_by_an_absolute_limit() {
    let machine = Machine { hosts: 4, ..MACHINE };
    machine.assert_finds(|_, _| true, &[], "");
    for seed in 0..50 {
        let text = Machine { limits: ABSOLUTE, ..machine }.scan(seed, |_, _| 3.0).text;
        assert!(text.contains("slow: the whole machine") && text.ends_with("fail\nexclude: n0,n1,n2,n3"));
    }
}

#[test]
fn contention_neither_hides_a_fault_nor_makes_one() {
    for limits in [RELATIVE, ABSOLUTE] {
        let contended = Machine { contention: 8.0, limits, ..MACHINE };
        contended.assert_finds(|from, _| from == 2, &[Cause::Sender(2)], "n2");
        contended.assert_finds(|_, _| false, &[], "");
        assert!(contended.scan(0, |_, _| 1.0).retests < 30);
    }
}

#[test]
fn too_few_pairs_are_judged_by_an_absolute_limit_or_said_not_to_be() {
    let three = Machine { hosts: 3, hiccups: 0.0, ..MACHINE };
    let text = three.scan(0, |from, _| if from == 1 { 3.0 } else { 1.0 }).text;
    assert!(text.contains("speed not judged") && text.contains("verdict: pass"), "{text}");
    Machine { limits: ABSOLUTE, ..three }.assert_finds(|from, _| from == 1, &[Cause::Sender(1)], "n1");
    Machine { hosts: 2, limits: ABSOLUTE, ..three }.assert_finds(|_, _| true, &[link(0, 1)], "n0,n1");
    let text = Machine { ranks_per_host: 4, ..three }.scan(0, |_, _| 1.0).text;
    assert!(text.contains("among 3 hosts, a slow one sets the median"), "{text}");
}

#[test]
fn a_bad_host_among_a_thousand_takes_few_retests() {
    let machine = Machine { hosts: 1024, hiccups: 0.0, ..MACHINE };
    let outcome = machine.scan(0, |from, to| if from == 700 || to == 700 { 3.0 } else { 1.0 });
    assert_eq!(outcome.causes(), [Cause::Sender(700), Cause::Receiver(700)]);
    assert!(outcome.retests <= 3 * WITNESSES * TRIES, "{}", outcome.retests);
}

#[test]
fn bandwidth_is_held_to_the_ports_rate() {
    use clap::Parser;
    let limit = |words: &str, is_emulated| {
        let args = crate::args::Args::parse_from(format!("linkscan {words}").split_whitespace());
        let port = Some(crate::ports::PortRate { bytes_per_s: 25e9, is_emulated });
        args.limits(Operation::Bandwidth, port)
            .absolute_ns
            .map(|ns| (args.size as f64 / ns * 10.0).round() / 10.0)
    };
    assert_eq!([limit("", false), limit("", true), limit("--size 4k", false)], [Some(12.5), None, None]);
    assert_eq!(
        [limit("--min-bandwidth 90%", true), limit("--min-bandwidth 8Gbit", false)],
        [Some(22.5), Some(1.0)]
    );
}
