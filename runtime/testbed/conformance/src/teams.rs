//! Seeded random teams, each with what a serial reference needs to know of it.

use spmd::{Result, Team};

use crate::context::Context;
use crate::pattern::Pattern;

/// The whole job, or a team.
pub struct Ranks<'a, 'w> {
    pub cx: &'w Context<'w>,
    pub team: &'a Team<'w>,
    pub name: &'static str,
    pub me: usize,
    pub size: usize,
    /// The same on all members, and different in each team.
    pub pattern: Pattern,
}

impl<'a, 'w> Ranks<'a, 'w> {
    /// `pattern` is the same on all ranks of the job.
    pub fn new(cx: &'w Context<'w>, team: &'a Team<'w>, name: &'static str, pattern: Pattern) -> Self {
        let (me, size) = (team.rank(), team.size());
        let first = team.world_rank(0).unwrap_or(0);
        Self { cx, team, name, me, size, pattern: pattern.of(first) }
    }

    pub fn is_the_world(&self) -> bool {
        std::ptr::eq(self.team, &**self.cx.world)
    }
}

/// Splits at random into at most `colours` teams, and checks who ends up where.
pub fn split<'w>(parent: &Ranks<'_, 'w>, colours: u64) -> Result<Team<'w>> {
    let pattern = parent.pattern.of(usize::MAX);
    let colour = |rank: usize| usize::MAX - (pattern.word(2 * rank) % colours) as usize;
    // Few keys, so that some are equal.
    let key = |rank: usize| pattern.word(2 * rank + 1) as usize % 4;
    let team = parent.team.split(colour(parent.me), key(parent.me))?;
    let mut members = Vec::from_iter((0..parent.size).filter(|&rank| colour(rank) == colour(parent.me)));
    members.sort_by_key(|&rank| (key(rank), rank));
    let in_world = |rank| parent.team.world_rank(rank);
    assert_members(parent.cx, &team, members.into_iter().flat_map(in_world));
    Ok(team)
}

#[track_caller]
pub fn assert_members(cx: &Context, team: &Team, expected: impl IntoIterator<Item = usize>) {
    let members = Vec::from_iter((0..=team.size()).map_while(|rank| team.world_rank(rank)));
    assert_eq!(members, Vec::from_iter(expected));
    assert_eq!((members.len(), members[team.rank()]), (team.size(), cx.me));
}

/// Runs `body` on the whole job, and then on teams of every kind. Collective.
pub fn in_each(cx: &Context, body: impl Fn(&Ranks) -> Result<()>) -> Result<()> {
    let ranks = |team, name| Ranks::new(cx, team, name, cx.fresh_pattern());
    let world = ranks(cx.world, "the world");
    let team = split(&world, 1)?;
    let shuffled = ranks(&team, "a shuffled team");
    let team = split(&shuffled, 2)?;
    let half = ranks(&team, "a half");
    let team = split(&half, 2)?;
    let quarter = ranks(&team, "a quarter");
    let team = shuffled.team.host_team()?;
    let host = ranks(&team, "a host");
    let team = quarter.team.split(cx.me, 0)?;
    let alone = ranks(&team, "a team of one");
    [&world, &shuffled, &half, &quarter, &host, &alone].into_iter().try_for_each(body)
}
