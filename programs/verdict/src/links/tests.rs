//! The judging of links, on made-up machines with seeded noise.

use spmd_record::{Binding, Device, Host};

use super::group::WITNESSES;
use super::*;
use crate::TRIES;

/// With 256 KiB, this is 26 GB/s.
const HEALTHY_NS: f64 = 10_000.0;
const ABSOLUTE: &str = "bandwidth >= 18.7GB/s";

#[derive(Clone, Copy)]
struct Machine {
    hosts: usize,
    ranks_per_host: usize,
    limit: &'static str,
    gbit_per_s: Option<f64>,
    /// How much slower pairs are together than alone.
    contention: f64,
    /// The chance that a pair is ten times slower in the scan, by accident.
    hiccups: f64,
    /// A pair's tail over its median.
    tail: fn(Pair) -> f64,
    /// From a pair and whether it is alone.
    is_disturbed: fn(Pair, bool) -> bool,
}

const MACHINE: Machine = Machine {
    hosts: 16,
    ranks_per_host: 1,
    limit: "",
    gbit_per_s: None,
    contention: 1.0,
    hiccups: 0.02,
    tail: |_| 1.5,
    is_disturbed: |_, _| false,
};

impl Machine {
    fn sidecar(self) -> Sidecar {
        let mut sidecar = Sidecar::default();
        for number in 0..self.hosts {
            let (mut host, mut device) = (Host::default(), Device::default());
            (host.name, device.gbit_per_s) = (format!("n{number}"), self.gbit_per_s);
            host.binding = vec![Binding::default(); self.ranks_per_host];
            host.binding.iter_mut().zip(number * self.ranks_per_host..).for_each(|(at, rank)| at.rank = rank);
            host.devices.push(device);
            sidecar.hosts.push(host);
        }
        sidecar
    }

    /// Does what linkscan does, and also counts the retests. `slowdown` gets the sender and the receiver, and
    /// changes only the bandwidth.
    fn scan(self, seed: u64, slowdown: impl Fn(usize, usize) -> f64) -> (Verdict, usize) {
        let (mut random, sidecar) = (fastrand::Rng::with_seed(seed), self.sidecar());
        let mut trials = BTreeMap::<_, Vec<Trial>>::new();
        let mut measure = |trials: &mut BTreeMap<_, Vec<Trial>>, pair: Pair, operation: &str, purpose| {
            let (is_alone, is_bandwidth) = (purpose != Purpose::Round, operation == "bandwidth");
            let is_within = pair.from / self.ranks_per_host == pair.to / self.ranks_per_host;
            let mut ns = HEALTHY_NS * (0.9 + 0.2 * random.f64());
            ns *= if is_bandwidth && !is_within { slowdown(pair.from, pair.to) } else { 1.0 };
            ns *= if is_alone {
                1.0
            } else {
                self.contention * if random.f64() < self.hiccups { 10.0 } else { 1.0 }
            };
            let disturbed = (self.is_disturbed)(pair, is_alone).then(|| "n1".into());
            let key = (if is_within { "shm" } else { "verbs" }.into(), operation.into(), 256 << 10);
            trials.entry(key).or_default().push(Trial {
                pair,
                purpose,
                ns: [ns, ns * (self.tail)(pair)],
                disturbed,
            });
        };
        let ranks = self.hosts * self.ranks_per_host;
        for (from, to) in
            (0..ranks * ranks).map(|at| (at / ranks, at % ranks)).filter(|(from, to)| from != to)
        {
            for operation in ["latency", "bandwidth"] {
                measure(&mut trials, Pair { from, to }, operation, Purpose::Round);
            }
        }
        let (limits, mut count) = (Limits::default().and(&[self.limit.into()]).unwrap(), 0);
        loop {
            let mut verdict = Verdict::default();
            let retests = Scan { sidecar: &sidecar, trials: &trials, is_from_buffers: true }
                .judge(&limits, &mut verdict);
            if retests.is_empty() {
                return (verdict, count);
            }
            count += retests.len();
            for Retest { pair, operation, limit } in retests {
                measure(
                    &mut trials,
                    pair,
                    &operation,
                    if limit.is_some() { Purpose::Suspect } else { Purpose::Reference },
                );
            }
        }
    }

    /// For many seeds, pairs that are three times slower must yield exactly these causes and hosts.
    #[track_caller]
    fn assert_finds(self, is_slow: impl Fn(usize, usize) -> bool, causes: &[&str], exclude: &str) {
        for seed in 0..30 {
            let (verdict, _) = self.scan(seed, |from, to| if is_slow(from, to) { 3.0 } else { 1.0 });
            let (text, word) = (verdict.text(), if causes.is_empty() { "pass" } else { "fail" });
            let has_causes =
                verdict.failed.len() == causes.len() && causes.iter().all(|cause| text.contains(cause));
            assert!(
                has_causes && text.ends_with(&format!("\nverdict: {word}\nexclude: {exclude}")),
                "seed {seed}: {text}"
            );
        }
    }
}

#[test]
fn a_clean_machine_passes_despite_hiccups() {
    MACHINE.assert_finds(|_, _| false, &[], "");
    Machine { hiccups: 0.3, limit: ABSOLUTE, ..MACHINE }.assert_finds(|_, _| false, &[], "");
    assert_eq!(Machine { hiccups: 0.0, ..MACHINE }.scan(0, |_, _| 1.0).1, 0);
}

#[test]
fn senders_receivers_and_links_are_told_apart() {
    for hosts in [5, 8, 33] {
        let machine = Machine { hosts, ..MACHINE };
        machine.assert_finds(|from, _| from == 2, &["n2 as sender"], "n2");
        machine.assert_finds(|_, to| to == 2, &["n2 as receiver"], "n2");
        machine.assert_finds(|from, to| (from, to) == (3, 1), &["link from rank 3 on n3 to rank 1"], "n1,n3");
    }
    let is_slow = |from, to| from == 1 || to == 4 || (from, to) == (7, 8);
    MACHINE.assert_finds(is_slow, &["n1 as sender", "n4 as receiver", "n7 to rank 8"], "n1,n4,n7,n8");
}

#[test]
fn the_ranks_of_a_host_share_its_faults() {
    let machine = Machine { hosts: 6, ranks_per_host: 4, ..MACHINE };
    machine.assert_finds(
        |from, _| from / 4 == 1,
        &["rank 4 on", "rank 5 on", "rank 6 on", "rank 7 on"],
        "n1",
    );
    machine.assert_finds(|from, to| (from / 4, to / 4) == (1, 3), &["the link from"], "n1,n3");
}

#[test]
fn a_host_near_the_limit_does_not_condemn_its_peers() {
    for seed in 0..20 {
        let (verdict, _) =
            Machine { hosts: 64, ..MACHINE }.scan(seed, |from, _| if from == 9 { 1.65 } else { 1.0 });
        assert_eq!(verdict.exclude(), ["n9"], "seed {seed}");
    }
}

#[test]
fn a_uniformly_slow_machine_fails_by_an_absolute_limit_or_its_ports_rate() {
    let machine = Machine { hosts: 4, ..MACHINE };
    for machine in [Machine { limit: ABSOLUTE, ..machine }, Machine { gbit_per_s: Some(200.0), ..machine }] {
        machine.assert_finds(|_, _| true, &["the whole machine"], "n0,n1,n2,n3");
        machine.assert_finds(|_, _| false, &[], "");
    }
}

#[test]
fn contention_neither_hides_a_fault_nor_makes_one() {
    for limit in ["", ABSOLUTE] {
        let contended = Machine { contention: 8.0, limit, ..MACHINE };
        contended.assert_finds(|from, _| from == 2, &["n2 as sender"], "n2");
        contended.assert_finds(|_, _| false, &[], "");
        assert!(contended.scan(0, |_, _| 1.0).1 < 150);
    }
}

#[test]
fn a_limit_that_contention_hides_is_checked_for_each_host_alone() {
    let tapered = Machine { contention: 2.0, limit: "bandwidth >= 23.5GB/s", hiccups: 0.0, ..MACHINE };
    assert!(
        tapered.scan(0, |_, _| 1.0).0.text().contains("bandwidth of each host's slowest link, alone, is")
    );
    let (verdict, _) = tapered.scan(0, |from, _| if from == 7 { 1.25 } else { 1.0 });
    assert_eq!(verdict.exclude(), ["n7"], "{}", verdict.text());
}

#[test]
fn the_best_link_is_a_reference_where_most_are_slow() {
    for (hosts, limit) in [(3, ""), (3, "bandwidth >= 0.5x median"), (3, ABSOLUTE), (4, "")] {
        let machine = Machine { hosts, limit, hiccups: 0.0, ..MACHINE };
        machine.assert_finds(|from, to| from == 1 || to == 1, &["n1 as sender", "n1 as receiver"], "n1");
    }
    let (verdict, _) =
        Machine { hosts: 6, ..MACHINE }.scan(0, |from, to| if from.max(to) < 3 { 1.0 } else { 200.0 });
    assert_eq!(verdict.exclude(), ["n3", "n4", "n5"]);
}

#[test]
fn a_limit_that_cannot_be_applied_is_not_judged() {
    for (hosts, limit, cause) in [
        (2, "", "one link has no other"),
        (2, "bandwidth >= 0.5x median", "verbs bandwidth: one link has no other"),
        (4, "bandwidth >= 90%", "no port's rate is known"),
    ] {
        let (verdict, _) = Machine { hosts, limit, ..MACHINE }.scan(0, |_, _| 1.0);
        assert!(verdict.answer().1 == 3 && verdict.text().contains(cause), "{}", verdict.text());
    }
}

#[test]
fn a_long_tail_fails_although_the_median_is_fine() {
    let machine = Machine { tail: |pair| if pair.from == 5 { 40.0 } else { 1.5 }, ..MACHINE };
    machine.assert_finds(|_, _| false, &["n5 as sender", "latency_p99"], "n5");
    let (verdict, _) = Machine { limit: "latency_p99 <= 12us", ..MACHINE }.scan(0, |_, _| 1.0);
    assert!(verdict.text().contains("the whole machine, in its typical pair: verbs latency_p99"));
}

#[test]
fn a_disturbed_pair_is_measured_again_before_it_is_given_up() {
    Machine { is_disturbed: |pair, is_alone| pair.from == 1 && !is_alone, ..MACHINE }.assert_finds(
        |_, _| false,
        &[],
        "",
    );
    let loaded = Machine { is_disturbed: |pair, _| pair.from == 1 || pair.to == 1, hiccups: 0.0, ..MACHINE };
    for slowdown in [1.0, 3.0] {
        let (verdict, _) = loaded.scan(0, |from, _| if from == 1 { slowdown } else { 1.0 });
        assert!(verdict.answer().1 == 3 && verdict.text().contains("disturbed on n1."), "{}", verdict.text());
    }
}

#[test]
fn a_bad_host_among_hundreds_takes_few_retests() {
    let machine = Machine { hosts: 256, hiccups: 0.0, ..MACHINE };
    let (verdict, retests) = machine.scan(0, |from, to| if from == 70 || to == 70 { 3.0 } else { 1.0 });
    assert!(verdict.exclude() == ["n70"] && retests <= 3 * WITNESSES * TRIES, "{retests}");
}
