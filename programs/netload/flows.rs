//! Windows of messages between many ranks at once.

use std::ops::Range;

use spmd::{Shared, Tag, World};
use spmd_bench::memory::{Block, Memory};
use spmd_bench::{Bench, Result, Timing, Verdict, control};

const DATA: Tag = 0;
const ACKNOWLEDGEMENT: Tag = 1;

pub struct Buffers<'w> {
    pub outbox: Block<'w>,
    pub inbox: Block<'w>,
}

impl<'w> Buffers<'w> {
    /// Collective: room to send one message, and to receive one from each of `slots` ranks.
    pub fn new(bench: &Bench<'w>, memory: Memory, bytes: usize, slots: usize) -> Result<Self> {
        bench.require_memory((1 + slots as u128) * bytes as u128, "--sizes")?;
        Ok(Self { outbox: bench.allocate(memory, bytes)?, inbox: bench.allocate(memory, slots * bytes)? })
    }
}

/// One rank's part in a load.
pub struct Flows {
    to: Option<usize>,
    from: Range<usize>,
    /// Messages from one rank to another in a round.
    window: usize,
    /// Otherwise a round ends with an acknowledgement.
    is_mutual: bool,
    /// The messages of a round that count towards one pair's rate, and how many such pairs there are.
    messages: usize,
    pub pairs: usize,
}

impl Flows {
    /// Pairs the first half of `order` with the second. Of an odd number, the last rests.
    pub fn between_halves(me: usize, order: &[usize], window: usize, is_mutual: bool) -> Self {
        let (pairs, place) = (order.len() / 2, order.iter().take_while(|&&rank| rank != me).count());
        let partner = (place < 2 * pairs).then(|| order[(place + pairs) % (2 * pairs)]);
        let from = partner.filter(|_| is_mutual || place >= pairs).map_or(0..0, |rank| rank..rank + 1);
        let to = partner.filter(|_| is_mutual || place < pairs);
        Self { to, from, window, is_mutual, messages: if is_mutual { 2 * window } else { window }, pairs }
    }

    /// The senders share one window, and count as one pair.
    pub fn to_rank_0(me: usize, ranks: usize, window: usize) -> Self {
        let (window, from) = ((window / (ranks - 1)).max(1), if me == 0 { 1..ranks } else { 0..0 });
        Self {
            to: (me > 0).then_some(0),
            from,
            window,
            is_mutual: false,
            messages: window * (ranks - 1),
            pairs: 1,
        }
    }

    /// Collective: the slowest rank's time for a message, and the check of one more round.
    pub fn measure(
        &self,
        bench: &mut Bench,
        buffers: &mut Buffers,
        bytes: usize,
        rounds: u64,
    ) -> Result<(Timing, Verdict)> {
        let (world, message) = (bench.world(), &mut buffers.outbox[..bytes]);
        let inbox = &mut buffers.inbox[..self.from.len() * bytes];
        let timing = bench.time(rounds, || self.round(world, message, inbox))?;
        let timing = control::decide(world, timing, Timing::slowest)?.unwrap_or(timing);

        let pattern = bench.fresh_pattern(world.rank());
        pattern.fill(&mut *message);
        self.slots(inbox, bytes).for_each(|(from, slot)| pattern.from_rank(from).spoil(slot));
        self.round(world, message, inbox)?;
        let mismatch = self.slots(inbox, bytes).find_map(|(from, slot)| pattern.from_rank(from).check(slot));
        Ok((timing.per(self.messages as u64), bench.verdict(mismatch)?))
    }

    #[inline]
    fn round(&self, world: &World, message: &[u8], inbox: &mut [u8]) -> spmd::Result<()> {
        world.scope(|scope| {
            for (from, slot) in self.slots(inbox, message.len()) {
                (0..self.window).for_each(|_| drop(scope.recv_shared(from, DATA, slot)));
            }
            if let Some(to) = self.to {
                (0..self.window).for_each(|_| drop(scope.send(to, DATA, message)));
            }
            Ok(())
        })?;
        if !self.is_mutual {
            self.from.clone().try_for_each(|from| world.send::<u8>(from, ACKNOWLEDGEMENT, &[]))?;
            self.to.map(|to| world.recv::<u8>(to, ACKNOWLEDGEMENT, &mut [])).transpose()?;
        }
        Ok(())
    }

    /// As in OSU's benchmarks, all of a sender's window goes to one place.
    #[inline]
    fn slots<'a>(
        &self,
        inbox: &'a mut [u8],
        bytes: usize,
    ) -> impl Iterator<Item = (usize, Shared<'a, u8>)> + use<'a> {
        self.from.clone().zip(inbox.chunks_mut(bytes).map(Shared::from_mut))
    }
}
