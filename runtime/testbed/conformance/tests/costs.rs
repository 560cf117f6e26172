//! What operations and peers cost, counted. `--nocapture` shows the figures.

mod common;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use common::{Route, assert_passed};
use spmd_harness::{Outcome, scratch, skip};

const COSTS: &str = env!("CARGO_BIN_EXE_costs");

/// Gives the model the limits of a common NIC.
const NIC: &[(&str, &str)] = &[
    ("STRICT_VERBS_COUNTS", "1"),
    ("STRICT_VERBS_MAX_QP_WR", "256"),
    ("STRICT_VERBS_MAX_SRQ_WR", "4096"),
    ("STRICT_VERBS_MAX_INLINE", "216"),
    ("STRICT_VERBS_MAX_MSG_SZ", "1073741824"),
];

/// Runs `command` on every rank, in `folder`.
#[track_caller]
fn run_in(folder: &Path, route: Route, ranks: usize, connect: &str, command: &[&str]) -> Outcome {
    let sockets = scratch();
    let job = route.job(command[0], ranks, sockets.path()).args(&command[1..]).dir(folder);
    let job = NIC.iter().fold(job, |job, (name, value)| job.env(name, value));
    let outcome = job.env("SPMD_CONNECT", connect).run();
    outcome.assert_success();
    outcome
}

#[track_caller]
fn run(route: Route, ranks: usize, connect: &str, words: &str) -> Outcome {
    let command = Vec::from_iter([COSTS].into_iter().chain(words.split_whitespace()));
    run_in(scratch().path(), route, ranks, connect, &command)
}

/// All the values that the ranks printed under each name.
type Figures = BTreeMap<String, Vec<f64>>;

fn figures(outcome: &Outcome) -> Figures {
    let mut figures = Figures::new();
    for line in outcome.stdout.lines().filter_map(|line| line.strip_prefix("figure ")) {
        let (name, value) = line.split_once(' ').unwrap();
        figures.entry(name.into()).or_default().push(value.parse().unwrap());
    }
    figures
}

fn least(values: &[f64]) -> f64 {
    values.iter().copied().reduce(f64::min).unwrap()
}

fn most(values: &[f64]) -> f64 {
    values.iter().copied().reduce(f64::max).unwrap()
}

/// The contents of the files in `folder` whose names start with `prefix`.
fn texts(folder: &Path, prefix: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let wanted = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    wanted.map(|entry| fs::read_to_string(entry.path()).unwrap()).collect()
}

fn has(tool: &str) -> bool {
    let found = std::process::Command::new(tool).arg("--version").output().is_ok();
    if !found {
        skip(&format!("{tool} is not installed: run launch/packages acceptance instructions"));
    }
    found
}

/// A queue may reach a new length, or a peer stall, in any one batch. A cost of the operation
/// itself shows in all of them.
fn assert_each_has_a_free_batch(what: &str, batches: &Figures) {
    for (name, counts) in batches {
        println!("{what} in each batch of {name}: {counts:?}");
    }
    assert_eq!(batches.len(), 32, "there are sixteen operations on two ranks");
    let costly = Vec::from_iter(batches.iter().filter(|(_, counts)| least(counts) > 0.0));
    assert!(costly.is_empty(), "{what} in steady state: {costly:?}");
}

#[test]
fn an_exchange_to_one_slow_rank_stays_in_bounded_memory() {
    for route in [Route::Shm, Route::Mpi] {
        let peak =
            |items: usize| most(&figures(&run(route, 4, "auto", &format!("exchange {items}")))["peak"]);
        let (few, many) = (peak(100_000), peak(1_000_000));
        println!("{route:?}: {few} bytes, and {many} with ten times the items");
        assert!(few > 0.0 && many < 1e6, "{route:?}: {few} bytes, and {many} with ten times the items");
    }
}

#[test]
fn small_operations_do_not_allocate_on_shm() {
    // On a busy machine one rank runs far ahead, and the other's queues keep growing.
    spmd_harness::alone();
    let outcome = run(Route::Shm, 2, "auto", "allocations 10000");
    assert_each_has_a_free_batch("allocations", &figures(&outcome));
}

#[test]
#[ignore = "needs two idle cores"]
fn small_operations_make_no_system_call_on_shm() {
    if !has("strace") {
        return;
    }
    let folder = scratch();
    let command = ["strace", "-ff", "-o", "trace", COSTS, "system-calls", "20000"];
    run_in(folder.path(), Route::Shm, 2, "auto", &command);
    let mut batches = Figures::new();
    for trace in texts(folder.path(), "trace") {
        for batch in trace.split("costs-begin:").skip(1) {
            let name = batch.split('"').next().unwrap();
            let calls = batch.lines().skip(1).position(|line| line.contains("costs-end")).unwrap();
            batches.entry(name.into()).or_default().push(calls as f64);
        }
    }
    assert_each_has_a_free_batch("system calls", &batches);
}

/// The best time for one receive with `many` in the queues must be within `limit` of that with `few`.
fn assert_time_is_flat(outcome: &Outcome, names: &[&str], [few, many]: [usize; 2], limit: f64) {
    let (figures, mut grown) = (figures(outcome), Vec::<&str>::new());
    for name in names {
        let times = |count| &figures[&format!("{name}/{count}")];
        let (short, long, worst) = (least(times(few)), least(times(many)), most(times(many)));
        let ratio = long / short;
        println!(
            "{name}: a receive takes {short:.0} ns with {few} and {long:.0} ns with {many}, \
             {ratio:.2} times as long ({worst:.0} ns in the slowest try)"
        );
        grown.extend((ratio > limit).then_some(*name));
    }
    assert!(grown.is_empty(), "more than {limit} times as long: {grown:?}");
}

#[test]
#[ignore = "compares times"]
fn matching_ignores_the_messages_of_other_senders() {
    assert_time_is_flat(&run(Route::Shm, 3, "auto", "bystanders"), &["named", "any"], [10, 10_000], 1.5);
}

#[test]
#[ignore = "compares times"]
fn ten_times_the_operations_take_at_most_twelve_times_as_long() {
    let names = ["receives-in-order", "receives-reversed", "sends-in-order", "sends-reversed"];
    assert_time_is_flat(&run(Route::Shm, 2, "auto", "outstanding"), &names, [1000, 10_000], 1.2);
}

#[test]
#[ignore = "compares times"]
fn wait_any_drains_in_linear_time() {
    assert_time_is_flat(&run(Route::Shm, 1, "auto", "draining"), &["wait-any"], [5000, 50_000], 3.0);
}

#[test]
#[ignore = "compares times"]
fn a_burst_slows_no_later_wait() {
    assert_time_is_flat(&run(Route::Shm, 2, "auto", "after-burst"), &["step"], [1, 1_000_000], 1.2);
}

#[test]
fn sixty_four_ranks_touch_at_most_4_mib_each() {
    assert_small_footprint("brief");
}

#[test]
#[ignore = "is slow where ranks outnumber cores"]
fn sixty_four_busier_ranks_touch_at_most_4_mib_each() {
    assert_small_footprint("medium");
}

fn assert_small_footprint(effort: &str) {
    let cases = [
        "routes::are_those_expected",
        "visibility::barrier_waits_for_all",
        "broadcast::every_root_and_size",
        "broadcast::all_ranks_publish_at_once",
        "broadcast::busy_ranks_forward",
    ];
    let words = format!("footprint --routes shm --scratch . --effort {effort} {}", cases.join(" "));
    let outcome = run(Route::Shm, 64, "auto", &words);
    cases.iter().for_each(|case| assert_passed(&outcome, case));
    let figures = figures(&outcome);
    for (name, bytes) in &figures {
        println!("{name}: {:.0} to {:.0} KiB", least(bytes) / 1024.0, most(bytes) / 1024.0);
    }
    assert_eq!(figures["share"].len(), 64);
    assert!(least(&figures["resident"]) > 0.0, "smaps shows none of the runtime's mappings");
    // A page that several ranks have mapped counts once.
    let each = figures["heap"].iter().chain(&figures["share"]).sum::<f64>() / 64.0;
    println!("{:.0} KiB for each rank", each / 1024.0);
    assert!(each <= f64::from(4 << 20));
}

fn assert_idle_peers_are_cheap(route: Route) {
    let [few, many] = [8, 32];
    let [small, large] = [few, many].map(|ranks| figures(&run(route, ranks, "lazy", "idle")));
    for (name, limit) in [("idle", 1024.0), ("region", 64.0)] {
        let (small, large) = (least(&small[name]), least(&large[name]));
        let slope = (large - small) / (many - few) as f64;
        println!("{route:?}, {name}: {small} B of heap at {few} ranks, {large} at {many}: {slope:.1} a peer");
        assert!(slope > 0.0 && slope <= limit);
    }
}

#[test]
fn idle_peers_are_cheap_on_shm() {
    assert_idle_peers_are_cheap(Route::Shm);
}

#[cfg(feature = "verbs")]
mod model {
    use super::*;

    /// What each rank's NIC counted.
    fn counts(outcome: &Outcome) -> Figures {
        let mut counts = Figures::new();
        for (name, count) in outcome.stderr.split_whitespace().filter_map(|word| word.split_once('=')) {
            counts.entry(name.into()).or_default().push(count.parse().unwrap());
        }
        counts
    }

    fn work_requests(operation: &str, count: usize) -> f64 {
        let counts = counts(&run(Route::Model, 2, "eager", &format!("repeat {operation} {count}")));
        assert_eq!(counts["lid"].len(), 2);
        ["send", "write", "read", "fetch_add", "cmp_swap"].iter().flat_map(|&name| &counts[name]).sum()
    }

    /// Headers, and the packets that start and end the job, count against the limits.
    fn assert_collectives_scale(ranks: usize) {
        const BYTES: f64 = (1 << 20) as f64;
        const ROUNDS: f64 = 20.0;
        let busiest = |words: String, name: &str| {
            most(&counts(&run(Route::Model, ranks, "lazy", &format!("collective {words}")))[name])
        };
        let sent = busiest(format!("allreduce {BYTES} 1"), "bytes") / BYTES;
        println!("{ranks} ranks: a long allreduce sends {sent:.2} times its size");
        assert!((1.0..=if ranks.is_power_of_two() { 2.1 } else { 3.6 }).contains(&sent));
        // Among fewer ranks an all-to-all goes straight to each.
        for name in ["allreduce", "allgather", "alltoall"].iter().take(if ranks < 16 { 1 } else { 3 }) {
            let packets = busiest(format!("{name} 8 {ROUNDS}"), "send") / ROUNDS;
            println!("{ranks} ranks: a short {name} sends {packets:.1} packets");
            assert!(packets <= 2.0 * (ranks as f64).log2().ceil() + 1.0);
        }
    }

    #[test]
    fn collectives_scale_to_8_ranks() {
        [7, 8].into_iter().for_each(assert_collectives_scale);
    }

    #[test]
    #[ignore = "is slow where ranks outnumber cores"]
    fn collectives_scale_to_64_ranks() {
        [16, 48, 64].into_iter().for_each(assert_collectives_scale);
    }

    /// What both ranks' NICs count for each of eight more rounds.
    fn steady(program: &str, traffic: &str, bytes: usize) -> (impl Fn(&str) -> f64 + use<>, Figures) {
        let [few, many] = ["2", "10"].map(|count| {
            let command = [program, "network", traffic, &bytes.to_string(), count];
            counts(&run_in(scratch().path(), Route::Model, 2, "eager", &command))
        });
        let all = many.clone();
        (move |name: &str| (many[name].iter().sum::<f64>() - few[name].iter().sum::<f64>()) / 8.0, all)
    }

    #[test]
    fn ordinary_memory_is_staged_while_earlier_chunks_are_on_the_wire() {
        for (traffic, bytes) in [
            ("send", 256 << 10),
            ("send", 4 << 20),
            ("put", 256 << 10),
            ("scopes", 4 << 20),
            ("get", 4 << 20),
        ] {
            let (each, all) = steady(COSTS, traffic, bytes);
            let (requests, posted) = (each("send") + each("write") + each("read"), most(&all["most_posted"]));
            println!(
                "{traffic} of {bytes}: {requests} requests, {} signalled, {posted} bytes posted at once",
                each("signalled")
            );
            assert_eq!(each("registrations"), 0.0);
            assert!(posted >= f64::from(if traffic == "send" { 16 << 10 } else { 128 << 10 }));
        }
    }

    #[test]
    fn a_mebibyte_of_the_heap_moves_in_one_request_and_is_registered_once() {
        const BYTES: usize = 1 << 20;
        for traffic in ["send", "put", "scopes", "get"] {
            let (each, all) = steady(common::UNDER_HEAP, traffic, BYTES);
            let requests = each("send") + each("write") + each("read");
            println!("{traffic}: {requests} requests, {} signalled", each("signalled"));
            assert!(requests <= 4.0 && each("registrations") == 0.0, "{traffic}");
            // The link's own memory holds no such request, so none was copied there.
            assert!(most(&all["most_posted"]) >= BYTES as f64, "{traffic}");
        }
    }

    #[test]
    fn a_window_of_64_small_puts_takes_few_completions_and_doorbells() {
        let (each, _) = steady(COSTS, "window", 8);
        println!("64 puts: {} signalled, {} doorbells", each("signalled"), each("doorbells"));
        assert!(each("write") == 64.0 && each("signalled") <= 4.0 && each("doorbells") <= 8.0);
    }

    #[test]
    fn an_exchange_puts_200_items_in_a_packet() {
        for (ranks, items) in [(2, 50_000), (8, 100_000)] {
            let packets = most(
                &counts(&run(Route::Model, ranks, "eager", &format!("network exchange 8 {items}")))["send"],
            );
            let each = (items - items / ranks) as f64 / packets;
            println!("{ranks} ranks: {each:.0} items in a packet");
            assert!(each >= 200.0);
        }
    }

    /// The model would abort on a receiver that is not ready.
    fn assert_the_last_sender_has_the_pool(ranks: usize) {
        let counts = counts(&run(Route::Model, ranks, "lazy", "network stream 4000000 4"));
        let (unread, pinned) = (most(&counts["most_unread"]), most(&counts["most_pinned"]));
        println!("{ranks} ranks: {unread} bytes in flight, {pinned} pinned");
        assert!(unread >= f64::from(512 << 10) && pinned <= f64::from(4 << 20));
    }

    #[test]
    #[ignore = "needs a sender that fills its window within 100 ms"]
    fn a_busy_pair_has_512_kib_in_flight() {
        [8, 64].into_iter().for_each(assert_the_last_sender_has_the_pool);
    }

    #[test]
    fn a_slow_wait_makes_no_connection() {
        let connections = |millis: usize| {
            let (sockets, words) = (scratch(), ["network", "slow-wait", "1", &millis.to_string()]);
            // The model's own small limits serve here.
            let job = Route::Model.job(COSTS, 12, sockets.path()).args(words).env("SPMD_CONNECT", "lazy");
            let outcome = job.env("STRICT_VERBS_COUNTS", "1").env("SPMD_TIMEOUT", "6").run();
            counts(outcome.assert_success())["queue_pairs"].iter().sum::<f64>()
        };
        assert_eq!(connections(1), connections(4200));
    }

    #[test]
    fn a_small_operation_is_one_work_request() {
        for (operation, transfers) in [("ping-pong", 2000.0), ("put", 1000.0), ("get", 1000.0)] {
            let requests = work_requests(operation, 1100) - work_requests(operation, 100);
            println!("{operation}: {requests} work requests for {transfers} transfers");
            assert_eq!(requests, transfers, "{operation}");
        }
    }

    #[test]
    fn small_operations_do_not_allocate() {
        spmd_harness::alone();
        let outcome = run(Route::Model, 2, "eager", "allocations 300");
        assert_each_has_a_free_batch("allocations", &figures(&outcome));
    }

    #[test]
    fn idle_peers_are_cheap() {
        assert_idle_peers_are_cheap(Route::Model);
    }

    /// The connections that rank 0 has after a barrier.
    fn connections(ranks: usize, connect: &str) -> usize {
        let growth = &figures(&run(Route::Model, ranks, connect, "connections"))["growth"];
        let count = growth.iter().filter(|&&bytes| bytes < 1024.0).count();
        println!("{ranks} ranks, {connect}: {count} connections; heap for a send to each peer: {growth:?}");
        count
    }

    #[test]
    fn a_lazy_job_connects_on_first_use() {
        assert_eq!(connections(16, "eager"), 15, "the heap does not tell which peers are connected");
        assert!((5..31).contains(&connections(32, "lazy")));
    }

    #[test]
    #[ignore = "the barrier is wider where ranks outnumber cores"]
    fn a_barrier_makes_two_log_n_connections() {
        assert!((4..=2 * 4).contains(&connections(16, "lazy")));
    }

    /// Sums callgrind's profiles below `root`, without the model and what it calls. Returns the
    /// instructions of each function, and the number of polls of the completion queue.
    fn profile(profiles: &[String], root: &str) -> (BTreeMap<String, f64>, f64) {
        let (mut instructions, mut polls) = (BTreeMap::new(), 0.0);
        let (mut function, mut callee) = (None, "");
        let mut lines = profiles.iter().flat_map(|profile| profile.lines());
        while let Some(line) = lines.next() {
            let number = |text: &str, index| text.split(' ').nth(index).map_or(0.0, |it| it.parse().unwrap());
            if let Some(stack) = line.strip_prefix("fn=") {
                let counted = stack.contains(root) && !stack.contains("spmd_strict_verbs");
                function = stack.split('\'').next().filter(|_| counted);
            } else if let Some(stack) = line.strip_prefix("cfn=") {
                callee = stack;
            } else if let Some(calls) = line.strip_prefix("calls=") {
                if function.is_some() && callee.starts_with("spmd_strict_verbs::verbs::poll_cq") {
                    polls += number(calls, 0);
                }
                // The callee's inclusive cost.
                lines.next();
            } else if let (Some(function), Some(b'0'..=b'9')) = (function, line.bytes().next()) {
                *instructions.entry(function.into()).or_default() += number(line, 1);
            }
        }
        (instructions, polls)
    }

    #[test]
    #[ignore = "needs a release build and callgrind"]
    fn small_operations_take_few_instructions() {
        const ROUNDS: f64 = 256.0;
        if cfg!(debug_assertions) {
            return skip("instructions are counted in a release build");
        }
        if !has("valgrind") {
            return;
        }
        let (folder, rounds) = (scratch(), ROUNDS.to_string());
        let callgrind = "valgrind --tool=callgrind --toggle-collect=costs::instructions::measured_* \
                         --separate-callers=40 --compress-strings=no --compress-pos=no";
        let command = Vec::from_iter(callgrind.split(' ').chain([COSTS, "instructions", &rounds, "."]));
        run_in(folder.path(), Route::Model, 2, "eager", &command);
        let profiles = texts(folder.path(), "callgrind.out");
        let [put, send, receive] = ["measured_put", "measured_send", "measured_receive"].map(|root| {
            let (functions, polls) = profile(&profiles, root);
            let (total, polls) = (functions.values().sum::<f64>() / ROUNDS, polls / ROUNDS);
            println!("{root}: {total:.1} instructions and {polls:.2} polls");
            let mut functions = Vec::from_iter(functions);
            functions.sort_by(|a, b| b.1.total_cmp(&a.1));
            for (function, instructions) in functions {
                println!("{:9.1} {function}", instructions / ROUNDS);
            }
            assert!(total > 0.0, "callgrind did not see {root}");
            assert!(polls < 2.5, "{root} had to wait, so the count includes empty polls");
            total
        });
        let message = send + receive;
        assert!(put <= 200.0 && message <= 410.0, "a put takes {put:.0} and a message {message:.0}");
    }
}
