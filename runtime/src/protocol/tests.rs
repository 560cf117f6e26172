//! Drives the packet handlers of several engines in one process, over a link with seeded delays.

use super::op::Token;
use super::*;
use crate::ErrorKind;
use crate::transport::{Atomic, AtomicKind, Header, Messenger, RemoteAddress};

/// In one packet, in several, and by rendezvous.
const LENGTHS: [usize; 7] = [0, 8, TINY + 1, 256, 1000, 1025, 20_000];

struct Job {
    engines: Vec<Engine>,
    random: fastrand::Rng,
    /// What the operations have been lent.
    memory: Vec<Vec<u8>>,
}

/// Runs a test of three ranks under each kind of link and many delays.
fn on_many_seeds(test: impl Fn(&mut Job)) {
    for seed in 0..24 {
        let engine = |(rank, links)| Engine::new(&Placement::on_hosts_of_their_own(rank, 3), links, None);
        let engines = Links::in_memory(3, seed).into_iter().enumerate().map(engine).collect();
        let mut job = Job { engines, random: fastrand::Rng::with_seed(seed), memory: Vec::new() };
        println!("seed {seed}");
        test(&mut job);
        job.settle();
        assert!(job.engines.iter_mut().all(|engine| engine.ops().unfinished().next().is_none()));
    }
}

fn envelope(context: Context, tag: Tag) -> Envelope {
    Envelope { tag: context.qualify(tag), element: Element::BYTES }
}

fn pattern(source: impl Into<Option<usize>>, tag: Tag) -> Pattern {
    Pattern { context: Context::WORLD, source: source.into(), tag: Some(tag.into()) }
}

impl Job {
    fn random_bytes(&mut self, len: usize) -> Span<'static> {
        self.memory.push((0..len).map(|_| self.random.u8(..)).collect());
        // SAFETY: the bytes stay on the heap until the job is dropped.
        unsafe { Span::of_mut(self.memory.last_mut().unwrap()).lend() }
    }

    fn poll(&mut self, times: usize) {
        for _ in 0..times {
            self.engines[self.random.usize(..3)].progress();
        }
    }

    /// Polls until nothing has happened for longer than any delay.
    fn settle(&mut self) {
        let mut quiet = 0;
        while quiet < 500 {
            quiet = if self.engines[self.random.usize(..3)].progress() { 0 } else { quiet + 1 };
        }
    }

    fn outcome(&mut self, rank: usize, id: impl Into<Option<OpId>>) -> Result<Status> {
        let Some(id) = id.into() else { return Ok(Status::default()) };
        self.settle();
        assert!(self.engines[rank].ops().is_finished(id));
        self.engines[rank].ops().take(id)
    }

    fn send(&mut self, from: usize, to: usize, tag: Tag, data: Span<'static>) -> Option<OpId> {
        self.engines[from].send(to, envelope(Context::WORLD, tag), data.source(), Sender::Waits)
    }

    fn region(&mut self, rank: usize, len: usize) -> (Span<'static>, RemoteAddress) {
        let (memory, key) = self.engines[rank].links().allocate_region(len).unwrap();
        (memory.part(0, len), RemoteAddress { address: memory.start() as u64, key })
    }
}

fn bytes(span: Span) -> Vec<u8> {
    span.source().to_vec()
}

#[test]
fn messages_arrive_whole_and_in_order_whenever_their_receives_are_posted() {
    on_many_seeds(|job| {
        let mut lengths = LENGTHS.repeat(3);
        job.random.shuffle(&mut lengths);
        let sent = Vec::from_iter(lengths.iter().map(|&len| job.random_bytes(len)));
        let sends = Vec::from_iter(sent.iter().map(|&data| job.send(0, 1, 7, data)));
        let mut receives = Vec::new();
        for _ in &sent {
            let (polls, source, into) =
                (job.random.usize(..200), job.random.bool().then_some(0), job.random_bytes(20_000));
            job.poll(polls);
            receives.push((job.engines[1].receive(pattern(source, 7), Element::BYTES, into, None), into));
        }
        for ((data, send), (receive, into)) in sent.into_iter().zip(sends).zip(receives) {
            assert_eq!(job.outcome(1, receive).unwrap(), envelope(Context::WORLD, 7).status(0, data.len()));
            assert!(bytes(into.part(0, data.len())) == bytes(data) && job.outcome(0, send).is_ok());
        }
    });
}

#[test]
fn a_receive_that_is_too_short_stores_what_fits_and_one_of_another_type_nothing() {
    on_many_seeds(|job| {
        for len in LENGTHS.into_iter().skip(1) {
            let (data, memory, element) =
                (job.random_bytes(len), job.random_bytes(len), Element::named("Particle (8 B)"));
            let (before, mut expected) = (bytes(memory), bytes(memory));
            expected[..len / 2].copy_from_slice(&bytes(data)[..len / 2]);
            for (taken, kind, expected) in [
                (Element::named("f32"), ErrorKind::WrongType, before),
                (element, ErrorKind::Truncated, expected),
            ] {
                let send = job.engines[2].send(0, Envelope { tag: 1, element }, data.source(), Sender::Waits);
                job.poll(len % 3 * 100);
                let receive = job.engines[0].receive(pattern(2, 1), taken, memory.part(0, len / 2), None);
                assert_eq!(job.outcome(0, receive).unwrap_err().kind(), kind);
                assert!(bytes(memory) == expected && job.outcome(2, send).is_ok());
            }
        }
    });
}

#[test]
fn a_type_is_named_to_a_peer_before_its_first_message() {
    struct Weight;
    on_many_seeds(|job| {
        let element = job.engines[0].transfers.elements.of::<Weight>();
        let send = job.engines[0].send(1, Envelope { tag: 0, element }, Source::EMPTY, Sender::Waits);
        let receive = job.engines[1].receive(pattern(0, 0), Element::named("f64"), Span::EMPTY, None);
        assert!(
            job.outcome(1, receive).unwrap_err().message().contains("sent as Weight")
                && job.outcome(0, send).is_ok()
        );
    });
}

#[test]
fn a_sender_without_credit_waits_for_the_receive_and_gets_its_credit_back() {
    on_many_seeds(|job| {
        let (data, into) = (job.random_bytes(1024), job.random_bytes(1024));
        let sends = Vec::from_iter((0..1030).map(|_| job.send(0, 1, 0, data).unwrap()));
        job.settle();
        assert_eq!(sends.iter().position(|&send| !job.engines[0].ops().is_finished(send)), Some(1024));
        sends.iter().for_each(|_| _ = job.engines[1].receive(pattern(0, 0), Element::BYTES, into, None));
        job.settle();
        assert_eq!(job.engines[0].transfers.way(1, data.source(), Sender::Waits), Way::Eager);
    });
}

#[test]
fn a_withdrawn_send_is_received_whole_or_not_at_all() {
    on_many_seeds(|job| {
        for tag in 0..8 {
            let (data, into, scope) =
                (job.random_bytes(20_000), job.random_bytes(20_000), job.engines[0].ops().open_scope());
            let (before, send) = (
                bytes(into),
                job.engines[0].send(1, envelope(Context::WORLD, tag), data.source(), Sender::InScope(scope)),
            );
            job.engines[0].withdraw_scope(scope);
            job.poll(tag as usize * 15);
            if tag == 7 {
                job.settle();
                assert!(job.engines[0].ops().all_finished(scope), "it needs no receive");
            }
            let receive = job.engines[1].receive(pattern(0, tag), Element::BYTES, into, None);
            job.outcome(0, send).unwrap();
            let expected = if job.engines[1].cancel(receive) { before } else { bytes(data) };
            assert!(job.outcome(1, receive).is_ok() && bytes(into) == expected);
            job.engines[0].close_scope(scope).unwrap();
        }
    });
}

#[test]
fn puts_and_gets_reach_their_place_in_a_region() {
    on_many_seeds(|job| {
        let (region, remote) = job.region(2, 30_000);
        for len in LENGTHS.into_iter().skip(1) {
            let (data, into, remote) =
                (job.random_bytes(len), job.random_bytes(len), remote.advanced(len % 97));
            let put = job.engines[0].transfers.put(2, remote, data.source(), None);
            assert!(job.outcome(0, put).is_ok() && bytes(region.part(len % 97, len)) == bytes(data));
            let get = job.engines[1].transfers.get(2, remote, into, None);
            assert!(job.outcome(1, get).is_ok() && bytes(into) == bytes(data));
        }
    });
}

#[test]
fn short_gets_of_a_scope_each_bring_their_own_bytes() {
    on_many_seeds(|job| {
        let ((region, remote), data) = (job.region(2, 4000), job.random_bytes(4000));
        region.fill_from(data.source());
        let (into, scope) = (job.random_bytes(4000), job.engines[0].ops().open_scope());
        let mut start = 0;
        for len in [8, 8, 8, 1, 96, 13, 97, 4].repeat(10) {
            job.engines[0].transfers.get(2, remote.advanced(start), into.part(start, len), Some(scope));
            start += len;
        }
        job.settle();
        assert!(job.engines[0].ops().all_finished(scope) && bytes(into)[..start] == bytes(data)[..start]);
    });
}

#[test]
fn short_gets_of_a_scope_share_packets() {
    on_many_seeds(|job| {
        let ((_, remote), into, engine) = (job.region(2, 8), job.random_bytes(8), &mut job.engines[0]);
        let scope = engine.ops().open_scope();
        (0..5).for_each(|_| _ = engine.transfers.get(2, remote, into, Some(scope)));
        // The first two go at once, and the others wait for company.
        let expected = if engine.links().abilities(2).reaches_regions { 0 } else { 2 };
        assert_eq!(engine.links().in_flight, expected);
        job.settle();
        assert!(job.engines[0].ops().all_finished(scope));
    });
}

#[test]
fn a_signal_is_flushed_before_any_other_rank_is_told() {
    on_many_seeds(|job| {
        let ((region, remote), data) = (job.region(2, 24), job.random_bytes(13));
        let transfers = &mut job.engines[0].transfers;
        let is_packed = transfers.try_signal(2, remote.advanced(8), data.source(), remote);
        assert_eq!(is_packed, !transfers.links.abilities(2).reaches_regions);
        assert_eq!([1, 2].map(|to| transfers.start_flush(Messenger::Packet(to))), [is_packed, false]);
        while job.engines[0].transfers.flushing(Messenger::Anything).is_some() {
            job.poll(1);
        }
        assert!(!is_packed || region.source().read::<u64>() == 1 && bytes(region.part(8, 13)) == bytes(data));
    });
}

#[test]
fn a_target_runs_every_atomic_once() {
    on_many_seeds(|job| {
        let ((word, remote), scope) = (job.region(2, 8), job.engines[0].ops().open_scope());
        for value in 1..=300 {
            let add = Atomic { kind: AtomicKind::Add, operands: [value, 0] };
            job.engines[0].transfers.atomic(2, remote, add, Some(scope));
        }
        job.settle();
        for (kind, operands, old) in [
            (AtomicKind::Swap, [5, 0], 45_150),
            (AtomicKind::CompareSwap, [5, 9], 5),
            (AtomicKind::Add, [1, 0], 9),
        ] {
            let id = job.engines[1].transfers.atomic(2, remote, Atomic { kind, operands }, None);
            job.outcome(1, id).unwrap();
            assert_eq!(job.engines[1].ops().old_value(id), old);
        }
        assert_eq!(word.source().read::<u64>(), 10);
    });
}

#[test]
fn what_comes_for_a_team_that_has_ended_is_dropped_and_counted() {
    on_many_seeds(|job| {
        let team = Context::FIRST_TEAM;
        for engine in &mut job.engines[..2] {
            engine.open_team(Journal::new(team, [0, 1].into(), |_| String::new()).into());
        }
        for len in LENGTHS {
            let data = job.random_bytes(len);
            job.engines[0].send(1, envelope(team, 3), data.source(), Sender::Waits);
        }
        job.poll(100);
        job.engines[..2].iter_mut().for_each(|engine| engine.close_team(team, [0; 3]));
        job.settle();
        let fence = job.engines[0].transfers.fence(1);
        job.outcome(0, fence).unwrap();
        assert!(job.engines.iter().all(|engine| engine.journals.awaited_neighbour().is_none()));
        assert!(job.engines[1].account_for_leftovers().unwrap().contains("7 messages were never received"));
    });
}

#[test]
fn a_packet_that_names_nothing_is_refused() {
    on_many_seeds(|job| {
        let (nobody, none, (_, region)) =
            (Token { id: 0, serial: 1 }, RemoteAddress::default(), job.region(0, 4096));
        let address = region.address;
        let mut handle = |header: Header, payload: Source| {
            // SAFETY: the handler is done with the payload when it returns.
            job.engines[0].handle(&Packet { source: 1, header, payload: unsafe { payload.lend() } })
        };
        for control in [
            Control::Done { op: nobody },
            Control::Clear { send: nobody, receive: nobody, len: 1, to: none },
            Control::PutDone {},
            Control::Get { get: nobody, address, len: 4097, to: none },
            Control::Get { get: nobody, address: address + 1, len: usize::MAX, to: none },
            Control::PutFrom { put: nobody, address: 8, len: 1, from: region },
        ] {
            assert_eq!(control.encode(&mut handle), None, "{control:?}");
        }
        for fragment in [
            Fragment::More,
            Fragment::Data(nobody),
            Fragment::Put { address: address + 4090, is_last: true },
            Fragment::Requests,
            Fragment::Answers,
        ] {
            assert_eq!(handle(fragment.header(), Source::of(&[8u64, 1 << 32])), None, "{fragment:?}");
        }
        // An add to half of two words, a request of no kind, and a put that is cut short.
        for request in [[address + 4, 8 << 32 | 2, 1], [address, 8 << 32 | 9, 1], [address, 16 << 32, 1]] {
            assert_eq!(handle(Fragment::Requests.header(), Source::of(&request)), None, "{request:?}");
        }
    });
}

impl Job {
    /// A turn of one rank's wait, as if that had lasted long. Tells whether the rank has found a deadlock.
    fn wait_a_moment(&mut self, rank: usize, answer: &mut census::Answer) -> bool {
        let engine = &mut self.engines[rank];
        if engine.progress() {
            *answer = None;
        } else {
            engine.census.advance(&mut engine.transfers, answer, Duration::ZERO);
        }
        engine.census.is_over()
    }
}

/// Every rank is always blocked in a receive, but a message goes round.
#[test]
fn a_census_ends_only_once_nothing_is_in_flight() {
    on_many_seeds(|job| {
        let (data, into, mut answers) = (job.random_bytes(20_000), job.random_bytes(20_000), [None; 3]);
        let any = Pattern::any(Context::WORLD);
        let mut receives = [0, 1, 2].map(|rank| job.engines[rank].receive(any, Element::BYTES, into, None));
        let (mut hops_left, mut turns, mut away) = (60, 0, 0);
        job.send(1, 2, 0, data);
        loop {
            // Each in turn is stopped for long enough to let several waves pass.
            away = if job.random.usize(..500) == 0 { job.random.usize(..4) } else { away };
            let rank = job.random.usize(..3);
            if job.engines[rank].ops().is_finished(receives[rank]) {
                (hops_left, answers[rank]) = (hops_left - 1, None);
                receives[rank] = job.engines[rank].receive(any, Element::BYTES, into, None);
                let (to, len) =
                    ((rank + job.random.usize(1..3)) % 3, LENGTHS[job.random.usize(..LENGTHS.len())]);
                (hops_left > 0).then(|| job.send(rank, to, 0, data.part(0, len)));
            } else if rank != away && job.wait_a_moment(rank, &mut answers[rank]) {
                break;
            }
            turns += 1;
            assert!(turns < 10_000_000, "the deadlock is not found");
        }
        assert_eq!(hops_left, 0, "a false alarm");
        (0..3).for_each(|rank| assert!(job.engines[rank].cancel(receives[rank])));
    });
}

#[test]
fn a_census_waits_for_a_put_or_an_atomic_on_its_way() {
    on_many_seeds(|job| {
        let ((region, remote), data, mut answers) =
            (job.region(1, 200_008), job.random_bytes(200_000), [None; 3]);
        job.engines[2].transfers.put(1, remote.advanced(8), data.source(), None);
        job.engines[2].transfers.atomic(1, remote, Atomic { kind: AtomicKind::Add, operands: [7, 0] }, None);
        while !(0..3).any(|rank| job.wait_a_moment(rank, &mut answers[rank])) {}
        assert!(region.source().read::<u64>() == 7 && bytes(region.after(8)) == bytes(data));
    });
}

#[test]
fn a_link_never_keeps_owned_memory_for_a_scope() {
    on_many_seeds(|job| {
        let (engine, memory) = (&mut job.engines[0], Box::new(vec![1u8; 20_000]));
        let scope = engine.ops().open_scope();
        let send = engine.send_owned(1, envelope(Context::WORLD, 0), memory, scope).unwrap();
        assert_eq!(engine.transfers.ticket(send).scope, None);
        job.engines[1].receive(pattern(0, 0), Element::BYTES, Span::EMPTY, None);
        job.settle();
        assert!(job.engines[0].ops().take_memory(send).is_none(), "it is freed when sent");
    });
}
