//! Every item of an `exchange` is handled once, on its rank, with its sender.

use spmd::{ErrorKind, Pod, Reduction, Result, Zeroable};

use super::{Case, case};
use crate::context::Context;
use crate::teams::{Ranks, in_each};

pub const CASES: &[Case] = &[
    case!(each_item_is_handled_once),
    case!(one_hot_target),
    case!(handlers_push_in_chains),
    case!(items_of_any_size),
    case!(an_unknown_rank_loses_only_its_item),
];

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord, Pod, Zeroable)]
#[repr(C)]
struct Item {
    origin: u32,
    serial: u32,
}

/// `count` tells how many items a rank has, and `target` where each goes.
fn check(ranks: &Ranks, count: impl Fn(usize) -> usize, target: impl Fn(Item) -> usize) -> Result<()> {
    let items = |rank: usize| (0..count(rank) as u32).map(move |serial| Item { origin: rank as u32, serial });
    let mut handled = Vec::new();
    ranks.team.exchange(items(ranks.me).map(|item| (target(item), item)), |from, item, _| {
        assert_eq!(from, item.origin as usize, "the sender in {}", ranks.name);
        handled.push(item);
    })?;
    handled.sort_unstable();
    let expected = (0..ranks.size).flat_map(items).filter(|&item| target(item) == ranks.me);
    assert!(handled.into_iter().eq(expected), "the items in {}", ranks.name);
    Ok(())
}

/// Some ranks have nothing, and some more than a round's worth.
fn each_item_is_handled_once(cx: &Context) -> Result<()> {
    in_each(cx, |ranks| {
        let many = if ranks.is_the_world() { cx.by_effort(20_000, 50_000, 500_000) } else { 300 };
        let target = |item: Item| {
            ranks.pattern.of(item.origin as usize).word(item.serial as usize) as usize % ranks.size
        };
        check(ranks, |_| 0, target)?;
        check(ranks, |rank| [many, 0, 7][rank % 3], target)
    })
}

fn one_hot_target(cx: &Context) -> Result<()> {
    let count = cx.by_effort(9_000, 30_000, 300_000);
    in_each(cx, |ranks| check(ranks, |_| if ranks.is_the_world() { count } else { 50 }, |_| ranks.size - 1))
}

/// One item becomes a binary tree of them, each leaf of which starts a chain.
fn handlers_push_in_chains(cx: &Context) -> Result<()> {
    let (leaves, links) = (cx.by_effort(1 << 5, 1 << 10, 1 << 15), 5);
    let (pattern, mut visits) = (cx.fresh_pattern(), vec![0u8; (2 + links) * leaves]);
    let owner = |node: usize| pattern.word(node) as usize % cx.size;
    let total = visits.len();
    cx.world.exchange(
        (cx.me == cx.last).then_some((owner(1), [1, cx.me])),
        |from, [node, sender], outbox| {
            assert_eq!((cx.me, from), (owner(node), sender));
            visits[node] += 1;
            let next = if node < leaves {
                2 * node..2 * node + 2
            } else {
                node + leaves..total.min(node + leaves + 1)
            };
            next.for_each(|next| outbox.push(owner(next), [next, cx.me]));
        },
    )?;
    cx.world.allreduce(Reduction::Sum, &mut visits)?;
    assert!(visits[1..].iter().all(|&count| count == 1));
    Ok(())
}

fn items_of_any_size(cx: &Context) -> Result<()> {
    fn ring<const BYTES: usize>(cx: &Context) -> Result<()> {
        let mut count = 0;
        cx.world.exchange((0..3).map(|_| (cx.next, [cx.me as u8; BYTES])), |_, item, _| {
            count += usize::from(item == [cx.previous as u8; BYTES]);
        })?;
        assert_eq!(count, 3, "items of {BYTES} bytes");
        Ok(())
    }
    ring::<0>(cx).and(ring::<3>(cx)).and(ring::<5000>(cx))
}

fn an_unknown_rank_loses_only_its_item(cx: &Context) -> Result<()> {
    let (stray, mut count) = ((cx.me == 0).then_some((cx.size, 0u8)), 0);
    let outcome = cx.world.exchange(stray.into_iter().chain([(cx.next, 1)]), |_, item, _| count += item);
    assert_eq!(
        (outcome.err().map(|error| error.kind()), count),
        ((cx.me == 0).then_some(ErrorKind::NoSuchRank), 1)
    );
    Ok(())
}
