//! The steps whose collectives move data and combine none.

use spmd::{Pod, Result, cast_slice, cast_slice_mut};

use super::step::{Even, Step, Uneven};
use crate::teams::Ranks;

pub fn even<T: Pod>(ranks: &Ranks, step: &Step, call: Even) -> Result<()> {
    let (me, everyone, (root, named_root)) = (ranks.me, 0..ranks.size, step.roots(ranks));
    let block = |from, to| ranks.pattern.of(from).of(to).bytes(step.bytes());
    let from_all = |to| Vec::from_iter(everyone.clone().map(|from| block(from, to))).concat();
    let to_all = Vec::from_iter(everyone.clone().map(|to| block(me, to))).concat();
    let (mut mine, sent) = (step.place::<T>(ranks, &block(me, 0))?, step.place::<T>(ranks, &to_all)?);
    let untouched = vec![0; to_all.len() + usize::from(step.is_refused) * size_of::<T>()];
    let mut all = step.place::<T>(ranks, &untouched)?;
    match call {
        Even::Broadcast => {
            ranks.team.broadcast(named_root, &mut mine)?;
            step.check(&mine, &block(root, 0));
        }
        Even::Gather => {
            // The root's misfit is its result, and the others' is their root.
            ranks.team.gather(if me == root { root } else { named_root }, &mine, &mut all)?;
            step.check(&all, &if me == root { from_all(0) } else { untouched });
        }
        Even::Scatter => {
            let (root_here, blocks) = if me != root { (named_root, &[][..]) } else { (root, &sent[..]) };
            ranks.team.scatter(root_here, if step.is_refused { &all } else { blocks }, &mut mine)?;
            step.check(&mine, &block(root, me));
        }
        Even::Allgather => {
            ranks.team.allgather(&mine, &mut all)?;
            step.check(&all, &from_all(0));
        }
        Even::Alltoall => {
            ranks.team.alltoall(&sent, &mut all)?;
            step.check(&all, &from_all(me));
        }
    }
    Ok(())
}

pub fn uneven<T: Pod>(ranks: &Ranks, step: &Step, call: Uneven) -> Result<()> {
    let (me, everyone, (root, named_root)) = (ranks.me, 0..ranks.size, step.roots(ranks));
    let bytes = |from, to| {
        let word = ranks.pattern.of(from).word(to) as usize;
        [0, 1, step.len, (word >> 8) % (step.len + 1)][word % 4].min(step.len) * step.element.size()
    };
    let block = |from, to| ranks.pattern.of(from).of(to).bytes(bytes(from, to));
    let to_each = || {
        let sent = step.place::<T>(ranks, &Vec::from_iter(everyone.clone().flat_map(|to| block(me, to))));
        sent.map(|sent| (sent, Vec::from_iter(everyone.clone().map(|to| bytes(me, to) / size_of::<T>()))))
    };
    // The call finds the vector with another length than it needs.
    let (mut all, mine) = (vec![T::zeroed(); 5], step.place::<T>(ranks, &block(me, 0))?);
    let (counts, to) = match call {
        Uneven::Broadcast => {
            all = if me == root { mine.to_vec() } else { all };
            return ranks.team.broadcastv(named_root, &mut all).map(|()| step.check(&all, &block(root, 0)));
        }
        Uneven::Scatter => {
            let (sent, counts) = to_each()?;
            return ranks
                .team
                .scatterv(named_root, &sent, &counts, &mut all)
                .map(|()| step.check(&all, &block(root, me)));
        }
        Uneven::Gather => (ranks.team.gatherv(named_root, &mine, &mut all)?, 0),
        Uneven::Allgather => (ranks.team.allgatherv(&mine, &mut all)?, 0),
        Uneven::Alltoall => {
            let (sent, mut counts) = to_each()?;
            counts[root] += usize::from(step.is_refused);
            (ranks.team.alltoallv(&sent, &counts, &mut all)?, me)
        }
    };
    if call == Uneven::Gather && me != root {
        step.check::<_, usize>(&counts, &[]);
        step.check(&all, &[T::zeroed(); 5]);
        return Ok(());
    }
    step.check(&counts, &Vec::from_iter(everyone.clone().map(|from| bytes(from, to) / size_of::<T>())));
    step.check(&all, &Vec::from_iter(everyone.flat_map(|from| block(from, to))));
    Ok(())
}

pub fn exchange<T: Pod>(ranks: &Ranks, step: &Step) -> Result<()> {
    let items = |from: usize| {
        let (pattern, mut items) = (ranks.pattern.of(from), vec![T::zeroed(); step.len.min(3000)]);
        pattern.fill(cast_slice_mut(&mut items));
        items
            .into_iter()
            .enumerate()
            .map(move |(index, item)| (pattern.word(index) as usize % ranks.size, item))
    };
    // Items are handled in any order.
    let key = |from: usize, item: T| {
        [from as u64, cast_slice::<T, u8>(&[item]).iter().fold(0, |word, &byte| word << 8 | u64::from(byte))]
    };
    let (mut handled, mut expected) = (Vec::new(), Vec::new());
    ranks.team.exchange(items(ranks.me), |from, item, _| handled.push(key(from, item)))?;
    for from in 0..ranks.size {
        expected.extend(items(from).filter(|&(to, _)| to == ranks.me).map(|(_, item)| key(from, item)));
    }
    [&mut handled, &mut expected].into_iter().for_each(|keys| keys.sort_unstable());
    step.check(&handled, &expected);
    Ok(())
}
