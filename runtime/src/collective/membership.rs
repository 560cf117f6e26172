//! The ranks that make a collective together.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::group::Group;
use super::select::Shape;
use super::{Call, CallKind, Collective};
use crate::job;
use crate::placement::Hosts;
use crate::protocol::{Context, Engine, Journal};

/// A team's ranks are numbered from 0.
pub struct Membership {
    rank: usize,
    context: Context,
    /// The job's rank of each.
    members: Rc<[usize]>,
    journal: Rc<Journal>,
    hosts: Rc<Hosts>,
    shape: Shape,
    /// The job's ranks of the members on this host, and of the first on each host.
    neighbours: Box<[usize]>,
    leaders: Box<[usize]>,
    /// From the job's ranks to the team's. The whole job needs none.
    ranks: FxHashMap<usize, usize>,
    /// The calls since the last one that held the ranks together.
    pub(super) lead: Cell<usize>,
}

impl Membership {
    pub(super) fn new(
        context: Context,
        rank: usize,
        members: Rc<[usize]>,
        hosts: Rc<Hosts>,
        shares_memory: bool,
    ) -> Self {
        let (size, count) = (members.len(), hosts.count());
        let in_blocks = (1..size).all(|rank| hosts.index_of(rank - 1) <= hosts.index_of(rank));
        let are_equal = (0..count).all(|host| hosts.ranks(host).len() * count == size);
        let in_subcubes = in_blocks && are_equal && size.is_power_of_two();
        let numbered = members.iter().copied().zip(0..).filter(|_| context != Context::WORLD);
        Self {
            rank,
            context,
            shape: Shape { ranks: size, hosts: count, in_blocks, in_subcubes, shares_memory },
            neighbours: hosts.ranks(hosts.index_of(rank)).iter().map(|&rank| members[rank]).collect(),
            leaders: (0..count).map(|host| members[hosts.ranks(host)[0]]).collect(),
            ranks: numbered.collect(),
            journal: Journal::new(context, members.clone(), Call::describe).into(),
            members,
            hosts,
            lead: Cell::new(0),
        }
    }

    fn open(
        engine: &mut Engine,
        context: Context,
        rank: usize,
        members: Rc<[usize]>,
        hosts: Rc<Hosts>,
    ) -> Self {
        let shares_memory = members.iter().all(|&member| engine.links().abilities(member).shares_memory);
        let team = Self::new(context, rank, members, hosts, shares_memory);
        engine.open_team(team.journal.clone());
        team
    }

    pub fn whole_job(engine: &mut Engine, hosts: Rc<Hosts>) -> Self {
        Self::open(engine, Context::WORLD, engine.transfers.rank, (0..hosts.size()).collect(), hosts)
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    #[inline]
    pub fn member(&self, rank: usize) -> Option<usize> {
        self.members.get(rank).copied()
    }

    /// The inverse of [`Self::member`].
    #[inline]
    pub fn rank_of(&self, member: usize) -> usize {
        if self.ranks.is_empty() { member } else { self.ranks.get(&member).copied().unwrap_or(member) }
    }

    pub fn context(&self) -> Context {
        self.context
    }

    pub fn hosts(&self) -> &Hosts {
        &self.hosts
    }

    pub(super) fn journal(&self) -> &Journal {
        &self.journal
    }

    pub(super) fn group(&self) -> Group<'_> {
        Group { me: self.rank, members: &self.members, shape: self.shape }
    }

    pub(super) fn neighbours(&self) -> Group<'_> {
        let me = self.hosts.ranks(self.hosts.index_of(self.rank)).partition_point(|&rank| rank < self.rank);
        let shape = Shape { shares_memory: true, ..Shape::flat(self.neighbours.len()) };
        Group { me, members: &self.neighbours, shape }
    }

    /// `None` unless this rank is one.
    pub(super) fn leaders(&self) -> Option<Group<'_>> {
        let (me, shape) = (self.hosts.index_of(self.rank), Shape::flat(self.leaders.len()));
        (self.hosts.ranks(me)[0] == self.rank).then_some(Group { me, members: &self.leaders, shape })
    }
}

pub fn close_team(engine: &mut Engine, team: Context) {
    engine.close_team(team, Call::new(CallKind::EndOfTeam, 0, 0).words());
}

impl Collective<'_> {
    pub fn split(&mut self, colour: usize, key: usize) -> Membership {
        let all = self.allgather_for(CallKind::Split, [colour, key, self.scratch.latest_team as usize]);
        // A context is never used again, so a message that is left over can't reach a later team.
        let latest = all.iter().map(|&[.., latest]| latest as u32).fold(Context::COLLECTIVE.0, u32::max);
        if latest == Context::LAST_TEAM.0 {
            job::abort("two billion teams have been made. Keep them for longer.");
        }
        let context = latest + 1;
        self.scratch.latest_team = context;
        let mut chosen = Vec::from_iter((0..all.len()).filter(|&rank| all[rank][0] == colour));
        chosen.sort_by_key(|&rank| all[rank][1]);
        let rank = chosen.iter().take_while(|&&rank| rank != self.team.rank).count();
        let (hosts, engine) = (self.team.hosts.of(&chosen), &mut self.runtime.engine);
        let members = chosen.iter().map(|&rank| self.team.group().members[rank]).collect();
        Membership::open(engine, Context(context), rank, members, hosts.into())
    }
}
