//! Remote atomics and signals.

use spmd::{ErrorKind, Reduction, Result};

use super::{Case, case};
use crate::context::Context;
use crate::sizes::{LONG, PER_PROTOCOL};

/// A lock that thousands spin on would take minutes.
const MOST_SPINNERS: usize = 32;

pub const CASES: &[Case] = &[
    case!(no_add_is_lost),
    case!(many_adds_in_flight),
    case!(quiet_completes_adds),
    case!(no_swapped_value_is_lost),
    case!(a_lock_guards_plain_puts),
    case!(data_comes_before_its_signal),
    case!(the_holder_of_a_lock_is_not_held_up_by_those_that_spin),
    case!(an_add_may_come_while_its_target_waits_to_free),
    case!(bad_places),
];

/// The owner, its neighbours and other hosts all add to one word, and each old value is seen once.
fn no_add_is_lost(cx: &Context) -> Result<()> {
    let (counter, each) = (cx.world.region::<u64>(2)?, cx.by_effort(100, 500, 50_000));
    let add = |_| cx.world.fetch_add(counter.at(cx.last).slice(1..), 1);
    let mine = (0..each).map(add).collect::<Result<Vec<_>>>()?;
    cx.world.barrier()?;
    let total = (each * cx.size) as u64;
    assert_eq!(counter.local().load(1), if cx.me == cx.last { total } else { 0 });
    let mut all = vec![0; each * cx.size];
    cx.world.allgather(&mine, &mut all)?;
    all.sort_unstable();
    assert!(all.into_iter().eq(0..total), "two adds saw the same value");
    counter.free()
}

fn many_adds_in_flight(cx: &Context) -> Result<()> {
    let (words, each) = (cx.world.region::<u64>(2)?, cx.by_effort(150, 1_000, 50_000));
    let mine = cx.world.scope(|scope| {
        let start = |index| {
            scope.add(words.at(index % cx.size), 3);
            scope.fetch_add(words.at(cx.last).slice(1..), 1)
        };
        Vec::from_iter((0..each).map(start)).into_iter().map(|add| add.wait()).collect::<Result<Vec<_>>>()
    })?;
    let mut all = Vec::new();
    cx.world.allgatherv(&mine, &mut all)?;
    all.sort_unstable();
    assert!(all.into_iter().eq(0..(each * cx.size) as u64), "two adds saw the same value");
    assert_eq!(words.local().load(0) as usize, 3 * cx.size * (cx.me..each).step_by(cx.size).len());
    words.free()
}

fn quiet_completes_adds(cx: &Context) -> Result<()> {
    let (word, mut found) = (cx.world.region::<u64>(1)?, [0]);
    cx.world.scope(|scope| {
        (0..40).for_each(|_| _ = scope.add(word.at(cx.next), 1));
        cx.world.quiet()?;
        cx.world.get(word.at(cx.next), &mut found)
    })?;
    assert_eq!(found, [40]);
    word.free()
}

fn no_swapped_value_is_lost(cx: &Context) -> Result<()> {
    let (word, pattern) = (cx.world.region::<u64>(1)?, cx.fresh_pattern().of(cx.me));
    let mut balance = [0];
    for value in (0..cx.by_effort(5, 30, 5_000)).map(|index| pattern.word(index)) {
        balance[0] = value.wrapping_add(balance[0]).wrapping_sub(cx.world.swap(word.at(0), value)?);
    }
    cx.world.allreduce(Reduction::Sum, &mut balance)?;
    assert_eq!(cx.world.fetch_add(word.at(0), 0)?, balance[0]);
    word.free()
}

/// The lock and the count are on different ranks, so unlocking has to flush the put.
fn a_lock_guards_plain_puts(cx: &Context) -> Result<()> {
    let (world, words, each) = (cx.world, cx.world.region::<u64>(2)?, cx.by_effort(3, 10, 500));
    let (lock, count, holder) = (words.at(0), words.at(cx.last).slice(1..), cx.me as u64 + 1);
    let mut value = [0];
    let stride = cx.size.div_ceil(MOST_SPINNERS);
    for _ in (0..each).filter(|_| cx.me.is_multiple_of(stride)) {
        while world.compare_swap(lock, 0, holder)? != 0 {
            std::thread::yield_now();
        }
        world.get(count, &mut value)?;
        world.put(count, &[value[0] + 1])?;
        assert_eq!(world.compare_swap(lock, holder, 0)?, holder);
    }
    world.barrier()?;
    world.get(count, &mut value)?;
    assert_eq!(value[0], each * cx.size.div_ceil(stride) as u64);
    words.free()
}

fn data_comes_before_its_signal(cx: &Context) -> Result<()> {
    let (inbox, flag) = (cx.world.region::<u8>(LONG)?, cx.world.region::<u64>(1)?);
    for (count, len) in (1..).zip(PER_PROTOCOL) {
        let (pattern, mut found) = (cx.fresh_pattern(), vec![0; len]);
        cx.world.put_signal(inbox.at(cx.next), &pattern.of(cx.me).bytes(len), flag.at(cx.next))?;
        assert_eq!(cx.world.wait_signal(flag.local(), count)?, count);
        inbox.local().read(&mut found);
        pattern.of(cx.previous).check(&found, "a signalled put");
        cx.world.barrier()?;
    }
    inbox.free().and(flag.free())
}

fn the_holder_of_a_lock_is_not_held_up_by_those_that_spin(cx: &Context) -> Result<()> {
    let (world, word) = (cx.world, cx.world.region::<u64>(1)?);
    if cx.me == 0 {
        for _ in 0..10 {
            world.progress()?;
            world.quiet()?;
        }
        assert_eq!(world.swap(word.at(0), 1)?, 0);
    } else if cx.me < MOST_SPINNERS {
        while world.fetch_add(word.at(0), 0)? == 0 {
            std::thread::yield_now();
        }
    }
    word.free()
}

fn an_add_may_come_while_its_target_waits_to_free(cx: &Context) -> Result<()> {
    for target in [0, cx.last] {
        let word = cx.world.region::<u64>(1)?;
        if cx.me != target {
            std::thread::sleep(std::time::Duration::from_millis(20));
            assert!(cx.world.fetch_add(word.at(target), 1)? < cx.last as u64);
        }
        word.free()?;
    }
    Ok(())
}

fn bad_places(cx: &Context) -> Result<()> {
    let (world, word) = (cx.world, cx.world.region::<u64>(1)?);
    let past_the_end = word.at(cx.next).slice(1..);
    assert_eq!(world.fetch_add(past_the_end, 1).unwrap_err().kind(), ErrorKind::OutOfBounds);
    assert_eq!(world.swap(word.at(cx.size), 1).unwrap_err().kind(), ErrorKind::NoSuchRank);
    assert_eq!(
        world.put_signal(word.at(cx.next), &[7], past_the_end).unwrap_err().kind(),
        ErrorKind::OutOfBounds
    );
    assert_eq!(world.wait_signal(word.local().slice(1..), 1).unwrap_err().kind(), ErrorKind::OutOfBounds);
    world.barrier()?;
    assert_eq!(word.local().load(0), 0, "a refused put_signal wrote its data");
    word.free()
}
