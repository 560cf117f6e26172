//! Waits that must end, and senders that must wait.

use spmd::{ErrorKind, Reduction, Result, Tag};

use super::{Case, case};
use crate::context::Context;
use crate::sizes::{LONG, PER_PROTOCOL};

pub const CASES: &[Case] = &[
    case!(a_send_to_oneself_never_waits),
    case!(a_receive_from_oneself_alone_is_an_error),
    case!(wait_any_drains_a_long_slice),
    case!(later_puts_do_not_hold_up_a_collective),
    case!(tiny_messages_wait_for_credit).on_request().only_if(|cx| cx.size >= 2),
    case!(all_publish_beyond_the_budget).on_request(),
    case!(own_published_messages_are_bounded).on_request(),
    case!(polling_gives_way).on_request().only_if(|cx| cx.size == 2),
];

fn a_send_to_oneself_never_waits(cx: &Context) -> Result<()> {
    let (pattern, lengths) = (cx.fresh_pattern(), [&PER_PROTOCOL[..], &[LONG; 5]].concat());
    for &len in &lengths {
        cx.world.send(cx.me, 0, &pattern.of(len).bytes(len))?;
    }
    for len in lengths {
        let mut found = vec![0; len];
        cx.world.recv(cx.me, 0, &mut found)?;
        pattern.of(len).check(&found, "a message to oneself");
    }
    Ok(())
}

fn a_receive_from_oneself_alone_is_an_error(cx: &Context) -> Result<()> {
    let (from, mut word) = ((cx.size > 1).then_some(cx.me), [0u8]);
    assert_eq!(cx.world.recv(from, 0, &mut word).unwrap_err().kind(), ErrorKind::Deadlock);
    let scoped = cx.world.scope(|scope| {
        scope.recv(from, None, &mut word);
        Ok(())
    });
    assert_eq!(scoped.unwrap_err().kind(), ErrorKind::Deadlock);
    cx.world.send(cx.me, 0, &[7u8])?;
    cx.world.recv(from, 0, &mut word)?;
    assert_eq!(word, [7]);
    Ok(())
}

/// Handles change places between the calls, so that what earlier ones saw no longer holds.
fn wait_any_drains_a_long_slice(cx: &Context) -> Result<()> {
    let mut words = vec![0; 300];
    let mut random = fastrand::Rng::with_seed(cx.options.seed);
    let mut tags = Vec::from_iter(0..words.len() as Tag);
    random.shuffle(&mut tags);
    cx.world.scope(|scope| {
        let post = |(tag, word)| Some(scope.recv(cx.me, tag, word));
        let mut receives = Vec::from_iter((0..Tag::MAX).zip(words.chunks_mut(1)).map(post));
        for tag in tags {
            receives.swap(random.usize(..300), random.usize(..300));
            cx.world.send(cx.me, tag, &[tag])?;
            let (index, (status, word)) = scope.wait_any(&mut receives)?.expect("some are left");
            assert!(status.tag == tag && word[0] == tag && receives[index].is_none());
        }
        assert!(scope.wait_any(&mut receives)?.is_none());
        Ok(())
    })
}

/// Each look at the handle comes after a new put, so that there is never a moment without one.
fn later_puts_do_not_hold_up_a_collective(cx: &Context) -> Result<()> {
    let (region, mut word) = (cx.world.region::<u64>(1)?, [1]);
    let has_one_cpu = std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() == 1);
    let take_turns = has_one_cpu && cx.size == 2 && cx.options.hosts == 1;
    cx.world.scope(|scope| {
        let mut in_flight = std::collections::VecDeque::new();
        let mut put = || {
            // On a slow link the queue would grow for as long as the collective waits behind it.
            if in_flight.len() == 256 {
                in_flight.pop_front().map(spmd::Pending::wait).unwrap().unwrap();
            }
            in_flight.push_back(scope.put(region.at(cx.next), &[1]));
        };
        put();
        let mut keep_putting_until = |is_done: &dyn Fn() -> bool| {
            let start = std::time::Instant::now();
            let is_starved = |puts| start.elapsed().as_secs() > 60 || (take_turns && puts > 1000);
            let is_over = |puts: &usize| {
                assert!(!is_starved(*puts), "the collective is starved");
                put();
                is_done()
            };
            (0..).find(is_over);
        };
        let barrier = scope.barrier();
        keep_putting_until(&|| barrier.is_done());
        assert_eq!(region.local().load(0), 1, "a put before the barrier");
        let sum = scope.allreduce(Reduction::Sum, &mut word);
        keep_putting_until(&|| sum.is_done());
        Ok(())
    })?;
    assert_eq!(word, [cx.size]);
    region.free()
}

/// The sender counts its finished sends in the memory of a receiver that takes in but does not receive.
fn tiny_messages_wait_for_credit(cx: &Context) -> Result<()> {
    const SENT: u64 = 200_000;
    let (world, count) = (cx.world, cx.world.region::<u64>(1)?);
    for number in 0..SENT {
        if cx.me == 1 {
            world.send(0, 0, &[number])?;
            world.put(count.at(0), &[number])?;
        } else if cx.me == 0 {
            (0..20).try_for_each(|_| world.progress())?;
            let (ahead, mut word) = (count.local().load(0).saturating_sub(number), [0]);
            assert!(ahead <= 20_000, "{ahead} messages wait at the receiver");
            world.recv(1, 0, &mut word)?;
            assert_eq!(word, [number]);
        }
    }
    count.free()
}

/// Nobody takes anything until its share of the budget is used up.
fn all_publish_beyond_the_budget(cx: &Context) -> Result<()> {
    let message = vec![1u8; (256 << 20) / cx.size / 2];
    (0..2).try_for_each(|_| cx.world.publish(&message))?;
    for _ in 0..2 * cx.size {
        assert_eq!(cx.world.next_published()?.bytes().len(), message.len());
    }
    Ok(())
}

fn own_published_messages_are_bounded(cx: &Context) -> Result<()> {
    let (message, mut count) = (vec![1u8; 16 << 20], [0]);
    if cx.me == 0 {
        let refusal = (0..40).find_map(|number| Some((number, cx.world.publish(&message).err()?)));
        let (published, error) = refusal.expect("640 MiB were kept");
        assert!(error.kind() == ErrorKind::Memory && error.to_string().contains("next_published"));
        assert!(published >= 16, "only {published} were allowed");
        (0..published).try_for_each(|_| cx.world.next_published().map(drop))?;
        cx.world.publish(&[0u8])?;
        count = [published];
    }
    while cx.world.next_published()?.bytes().len() > 1 {
        count[0] += 1;
    }
    assert!(count[0] >= 16);
    Ok(())
}

/// For two ranks on one CPU. A poll that keeps the CPU is repeated for a whole time slice.
fn polling_gives_way(cx: &Context) -> Result<()> {
    const TURNS: usize = 60;
    let (world, mut polls) = (cx.world, [0; TURNS]);
    let flag = world.region::<usize>(1)?;
    for (turn, polls) in polls.iter_mut().enumerate() {
        let (way, mut word) = (turn / 2 % 3, [0u8]);
        let mut poll = |done: &dyn Fn() -> Result<bool>| {
            while !done()? {
                *polls += 1;
            }
            Ok(())
        };
        match (turn % 2 == cx.me, way) {
            (true, 2) => world.put(flag.at(cx.next), &[turn])?,
            (true, _) => world.send(cx.next, 0, &word)?,
            (false, 0) => {
                poll(&|| Ok(world.try_probe(cx.next, 0)?.is_some()))?;
                world.recv(cx.next, 0, &mut word)?;
            }
            (false, 1) => world.scope(|scope| {
                let receive = scope.recv(cx.next, 0, &mut word);
                poll(&|| Ok(receive.is_done()))
            })?,
            (false, _) => poll(&|| world.progress().map(|()| flag.local().load(0) == turn))?,
        }
    }
    assert!(polls.iter().filter(|&&polls| polls > 1000).count() < 5, "polls in each turn: {polls:?}");
    flag.free()
}
