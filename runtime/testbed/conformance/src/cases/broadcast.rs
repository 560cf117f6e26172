//! Both forms of broadcast.

use spmd::{ErrorKind, Plan, Result, Topology};

use super::{Case, case};
use crate::context::Context;
use crate::memory::{Memory, Private};
use crate::sizes::LONG;

pub const CASES: &[Case] = &[
    case!(every_root_and_size),
    case!(all_ranks_publish_at_once),
    case!(busy_ranks_forward),
    case!(bad_arguments),
    case!(publishers_wait_for_takers).on_request().only_if(|cx| (3..=8).contains(&cx.size)),
];

/// Plans with the sizes to try on each: either side of multiples of its chunk.
fn trials(cx: &Context) -> Vec<(Plan, usize)> {
    let mut trials = vec![(Plan::default(), 0), (Plan::default(), 1), (Plan::default(), LONG)];
    // On an oversubscribed host this takes more than one lap of the shared stage.
    trials.extend(cx.by_effort(None, Some((Plan::default(), 2_500_001)), Some((Plan::default(), 2_500_001))));
    let chunks: &[usize] = cx.by_effort(&[700], &[7, 8196], &[1, 40, 8196, 65_536, 200_000]);
    for topology in [Topology::Hypercube, Topology::Linear, Topology::Auto] {
        for &chunk in chunks {
            let multiples: &[usize] = cx.by_effort(&[10], &[1, 10], &[1, 2, 8, 9, 20]);
            let sizes = multiples.iter().flat_map(|multiple| multiple * chunk - 1..=multiple * chunk + 1);
            trials.extend(sizes.map(|len| (Plan::new(topology).chunk(chunk), len)));
        }
    }
    trials
}

fn every_root_and_size(cx: &Context) -> Result<()> {
    for (number, (plan, len)) in trials(cx).into_iter().enumerate() {
        // With less effort the trials take turns among the roots.
        for root in (0..cx.size).cycle().skip(number).take(cx.by_effort(1, cx.size, cx.size)) {
            let pattern = cx.fresh_pattern();
            let mut data = Private::new(cx.world, Memory::PRIVATE[(number + cx.me) / 2 % 2], len + 1)?;
            pattern.of(cx.me).fill(&mut data);
            let guard = data[len];
            cx.world.broadcast_with(root, &mut data[..len], plan)?;
            pattern.of(root).check(&data[..len], &format!("{plan:?} from rank {root}"));
            assert_eq!(data[len], guard);
        }
    }
    Ok(())
}

/// Successive messages take different trees, so they overtake each other on the way.
fn all_ranks_publish_at_once(cx: &Context) -> Result<()> {
    let mut trials = trials(cx);
    trials.retain(|&(_, len)| len * cx.size <= cx.by_effort(100_000, 1 << 20, 1 << 20));
    let pattern = cx.fresh_pattern();
    for (number, &(plan, len)) in trials.iter().enumerate() {
        cx.world.publish_with(&pattern.of(cx.me).of(number).bytes(len), plan)?;
    }
    let mut taken = vec![0; cx.size];
    for _ in 0..trials.len() * cx.size {
        let message = cx.world.next_published()?;
        let (origin, number) = (message.origin(), taken[message.origin()]);
        assert_eq!(message.bytes().len(), trials[number].1, "message {number} of rank {origin}");
        pattern.of(origin).of(number).check(message.bytes(), "a published message");
        taken[origin] += 1;
    }
    assert!(cx.world.try_next_published()?.is_none());
    Ok(())
}

/// The last rank gets the message through ranks that are waiting in a barrier for it.
fn busy_ranks_forward(cx: &Context) -> Result<()> {
    let values = Vec::from_iter(0..20_000u32);
    if cx.me == 0 {
        cx.world.publish_with(&values, Plan::new(Topology::Linear))?;
    }
    let early = (cx.me == cx.last).then(|| cx.world.next_published()).transpose()?;
    cx.world.barrier()?;
    let message = early.map_or_else(|| cx.world.next_published(), Ok)?;
    assert_eq!((message.origin(), message.to_vec()?), (0, values));
    assert_eq!(message.to_vec::<[u8; 3]>().unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}

fn bad_arguments(cx: &Context) -> Result<()> {
    let kind = |result: Result<()>| result.unwrap_err().kind();
    assert_eq!(kind(cx.world.broadcast(cx.size, &mut [0u8])), ErrorKind::NoSuchRank);
    assert_eq!(kind(cx.world.publish_with(&[0u8], Plan::default().chunk(0))), ErrorKind::InvalidArgument);
    Ok(())
}

/// Rank 0 counts its messages in the last rank's memory, which must never see it run further ahead
/// than the budget. The final messages are left for the end of the program to drop.
fn publishers_wait_for_takers(cx: &Context) -> Result<()> {
    const LEN: usize = 8 << 20;
    let (allowed, published) = ((256 << 20) / cx.size / LEN, cx.world.region::<u64>(1)?);
    if cx.me == 0 {
        for _ in 0..3 * allowed {
            cx.world.publish(&vec![1u8; LEN])?;
            cx.world.fetch_add(published.at(cx.last), 1)?;
        }
    }
    for taken in 0..3 * allowed - 2 {
        if cx.me == cx.last {
            let due = (taken + allowed - 1).min(3 * allowed);
            let count = cx.world.wait_signal(published.local(), due as u64)?;
            assert!(count as usize <= taken + allowed, "{count} are published and {taken} taken");
        }
        assert_eq!(cx.world.next_published()?.bytes().len(), LEN);
    }
    Ok(())
}
