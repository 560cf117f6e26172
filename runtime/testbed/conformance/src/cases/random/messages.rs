//! The steps that move elements from rank to rank.

use spmd::{Pod, Result, Tag, cast_slice, cast_slice_mut};

use super::mistake::Kind;
use super::step::Step;
use crate::teams::Ranks;

/// Above those of the traffic.
fn tag_of(step: &Step) -> Tag {
    1000 + step.number as Tag
}

fn neighbours(ranks: &Ranks) -> (usize, usize) {
    ((ranks.me + 1) % ranks.size, (ranks.me + ranks.size - 1) % ranks.size)
}

pub fn round_the_ring<T: Pod>(ranks: &Ranks, step: &Step) -> Result<()> {
    // A message may be shorter than its receive, so its data goes by its own length.
    let message = |from, bytes: usize| {
        Step { len: bytes / step.element.size(), ..*step }.pattern().of(from).bytes(bytes)
    };
    let (next, previous) = neighbours(ranks);
    let mine = step.place::<T>(ranks, &message(ranks.me, step.bytes()))?;
    let mut into = step.place::<T>(ranks, &vec![0; step.bytes()])?;
    let status = match step.number % 2 {
        0 if step.bad_send.is_none() => {
            ranks.team.sendrecv(next, &mine, previous, &mut into, tag_of(step))?
        }
        _ => ranks.team.scope(|scope| {
            match step.bad_send {
                Some(Kind::MissingSend) => {}
                Some(_) => _ = scope.send(next, !tag_of(step), &mine),
                None => _ = scope.send(next, tag_of(step), &mine),
            }
            Ok(scope.recv(None, tag_of(step), &mut into).wait()?.0)
        })?,
    };
    let bytes = if ranks.cx.options.mistake.is_some() { status.bytes } else { step.bytes() };
    step.check(
        &[status.source, status.tag as usize, status.bytes],
        &[previous, tag_of(step) as usize, bytes],
    );
    step.check(&cast_slice::<T, u8>(&into)[..bytes], &message(previous, bytes));
    Ok(())
}

pub fn of_unknown_length<T: Pod>(ranks: &Ranks, step: &Step) -> Result<()> {
    let ((next, previous), sender) = (neighbours(ranks), step.roots(ranks).0);
    let message = ranks.pattern.bytes(step.bytes());
    let (team, tag, is_owned) = (ranks.team, tag_of(step), step.number.is_multiple_of(2));
    if ranks.me == sender {
        let data = step.place::<T>(ranks, &message)?;
        match is_owned {
            true => team.scope(|scope| scope.send_owned(next, tag, data.to_vec()).wait())?,
            false => team.send(next, tag, &data)?,
        }
    }
    if previous == sender {
        let (status, data) = match is_owned {
            true => team.scope(|scope| scope.recv_vec::<T>(None, tag).wait())?,
            false => team.recv_vec::<T>(None, tag)?,
        };
        step.check(&[status.len], &[data.len()]);
        step.check(&[status.source, status.bytes], &[sender, step.bytes()]);
        step.check(&data, &message);
    }
    Ok(())
}

pub fn publish<T: Pod>(ranks: &Ranks, step: &Step) -> Result<()> {
    let (world, origin, message) = (ranks.cx.world, step.roots(ranks).0, ranks.pattern.bytes(step.bytes()));
    if ranks.me == origin {
        world.publish(&step.place::<T>(ranks, &message)?)?;
    }
    let published = world.next_published()?;
    // Or the next origin's message could come first.
    world.barrier()?;
    step.check(&[published.origin()], &[origin]);
    step.check(&published.to_vec::<T>()?, &message);
    Ok(())
}

/// Makes regions, uses them in every way, and frees or drops them.
pub fn through_a_region<T: Pod>(ranks: &Ranks, step: &Step) -> Result<()> {
    let (world, me, (next, previous)) = (ranks.cx.world, ranks.me, neighbours(ranks));
    let data = |rank: usize| ranks.pattern.of(rank).bytes(step.bytes());
    let mut region =
        world.region::<T>(if step.is_refused { usize::MAX } else { step.bytes() / size_of::<T>() })?;
    let (words, root) = (world.region::<u64>(3)?, step.roots(ranks).0);
    let (signal, sum, turn) = (words.at(next), words.at(root).slice(1..), words.at(next).slice(2..));

    let mut mine = step.place::<T>(ranks, &data(me))?;
    world.put_signal(region.at(next), &mine, signal)?;
    world.wait_signal(words.local(), 1)?;
    region.local().read(&mut mine);
    step.check(&mine, &data(previous));

    world.fetch_add(sum, 1)?;
    world.scope(|scope| scope.add(sum, 2).wait())?;
    let olds = [world.swap(turn, 5)?, world.compare_swap(turn, 4, 6)?, world.compare_swap(turn, 5, 7)?];
    step.check(&olds, &[0u64, 5, 5]);

    world.wait_until(words.local().slice(2..), |turn| turn == 7)?;

    region.exclusive(|elements| {
        cast_slice_mut(elements).copy_from_slice(&data(ranks.size + me));
        world.broadcast(root, elements)
    })??;
    world.get(region.at(next), &mut mine)?;
    step.check(&mine, &data(ranks.size + root));
    step.check(&[world.fetch_add(sum, 0)?, words.local().load(2)], &[3 * ranks.size as u64, 7]);
    if step.number.is_multiple_of(2) { region.free() } else { Ok(()) }
}
