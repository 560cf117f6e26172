//! The four loads of the congestion test. Each moves 4 KiB between the ranks of a group, and checks it.

use spmd::{Region, Shared, Tag, Team, World};
use spmd_bench::{Mismatch, Pattern, Result};

const DATA: Tag = 5;
const BYTES: usize = 4096;
/// Rounds between two checks.
const BURST: usize = 16;

/// The root is the group's first rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    Incast,
    Alltoall,
    PutIncast,
    GetBroadcast,
}

impl Load {
    pub const ALL: [Self; 4] = [Self::Incast, Self::Alltoall, Self::PutIncast, Self::GetBroadcast];
}

/// Each has a block for every rank of a group.
pub struct Memory<'w> {
    outbox: Vec<u8>,
    inbox: Vec<u8>,
    /// The first block is what the root's peers get, and the others are what they put.
    exposed: Region<'w, u8>,
}

impl<'w> Memory<'w> {
    /// Collective.
    pub fn new(world: &'w World, ranks: usize) -> Result<Self> {
        Ok(Self {
            outbox: vec![0; ranks * BYTES],
            inbox: vec![0; ranks * BYTES],
            exposed: world.region(ranks * BYTES)?,
        })
    }

    pub fn fill(&mut self, pattern: Pattern) {
        self.outbox.chunks_mut(BYTES).for_each(|block| pattern.fill(block));
        pattern.fill(self.exposed.local().slice(..BYTES));
    }

    /// Collective in `team`, which has `ranks`. Returns the first wrong byte that the burst left here.
    pub fn burst(
        &mut self,
        load: Load,
        world: &World,
        team: &Team,
        ranks: &[usize],
        pattern: Pattern,
    ) -> Result<Option<Mismatch>> {
        let (me, root, len) = (team.rank(), ranks[0], ranks.len() * BYTES);
        let block = |place: usize| place * BYTES..(place + 1) * BYTES;
        let origins = match load {
            Load::Alltoall => 0..ranks.len(),
            Load::Incast | Load::PutIncast if me == 0 => 1..ranks.len(),
            Load::GetBroadcast if me > 0 => 0..1,
            _ => 0..0,
        };
        let (outbox, inbox) = (&self.outbox[..len], &mut self.inbox[..len]);
        let exposed = Some(self.exposed.local()).filter(|_| load == Load::PutIncast);
        let target = exposed.unwrap_or(Shared::from_mut(inbox));
        origins.clone().for_each(|from| pattern.from_rank(ranks[from]).spoil(target.slice(block(from))));
        team.barrier()?;
        for _ in 0..BURST {
            match load {
                Load::Alltoall => team.alltoall(outbox, inbox)?,
                Load::Incast if me == 0 => world.scope(|scope| {
                    let blocks = ranks.iter().zip(inbox.chunks_mut(BYTES)).skip(1);
                    blocks.for_each(|(&from, block)| drop(scope.recv(from, DATA, block)));
                    Ok(())
                })?,
                Load::Incast => world.send(root, DATA, &outbox[..BYTES])?,
                Load::PutIncast if me > 0 => {
                    world.put(self.exposed.at(root).slice(block(me)), &outbox[..BYTES])?
                }
                Load::GetBroadcast if me > 0 => world.get(self.exposed.at(root), &mut inbox[..BYTES])?,
                Load::PutIncast | Load::GetBroadcast => {}
            }
        }
        team.barrier()?;
        let target = exposed.unwrap_or(Shared::from_mut(inbox));
        Ok(origins
            .into_iter()
            .find_map(|from| pattern.from_rank(ranks[from]).check(target.slice(block(from)))))
    }
}
