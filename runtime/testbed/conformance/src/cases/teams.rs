//! Who is in a team, and whose messages it gets.

use spmd::{ErrorKind, Reduction, Result, Team, World};

use super::{Case, case};
use crate::context::Context;
use crate::teams::assert_members;

pub const CASES: &[Case] = &[
    case!(one_for_each_host),
    case!(recv_vec_leaves_what_does_not_divide),
    case!(wildcards_stay_in_their_team),
    case!(a_later_team_gets_no_leftovers),
    case!(a_dropped_team_holds_up_no_sender).only_if(|cx| cx.size > 1),
    case!(collectives_pass_a_wildcard_receive),
    case!(a_library_runs_its_scope_on_any_team),
    case!(a_team_outlives_its_parent),
    case!(scopes_of_two_teams_start_in_any_order),
];

fn one_for_each_host(cx: &Context) -> Result<()> {
    let host = cx.world.host_team()?;
    let mut leaders = vec![0; cx.size];
    cx.world.allgather(&[host.world_rank(0).unwrap()], &mut leaders)?;
    assert_members(cx, &host, (0..cx.size).filter(|&rank| leaders[rank] == leaders[cx.me]));
    assert_eq!((0..cx.size).filter(|&rank| leaders[rank] == rank).count(), cx.options.hosts);
    assert_eq!(host.send(host.size(), 0, &[0u8]).unwrap_err().kind(), ErrorKind::NoSuchRank);
    Ok(())
}

fn recv_vec_leaves_what_does_not_divide(cx: &Context) -> Result<()> {
    let team = cx.world.split(0, 0)?;
    team.send(cx.me, 4, &[7u8; 41])?;
    assert_eq!(team.recv_vec::<u16>(cx.me, 4).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(team.recv_vec::<u8>(None, 4)?.1, [7; 41]);
    Ok(())
}

/// The same ranks send with the same tag in the world and in two teams, and each receive takes any.
fn wildcards_stay_in_their_team(cx: &Context) -> Result<()> {
    let (world, pattern) = (cx.world, cx.fresh_pattern());
    let (same, reversed) = (world.split(0, 0)?, world.split(0, cx.last - cx.me)?);
    let message = |team: usize, from: usize| [pattern.of(team).word(from)];
    let (in_world, mut word) = (message(0, cx.me), [0]);
    world.scope(|scope| {
        scope.send(cx.next, 5, &in_world);
        // Only a scope is sure not to wait for the receive, so a team's messages go one way.
        if cx.me == 0 {
            same.send(cx.last, 5, &message(1, 0))?;
            reversed.send(0, 5, &message(2, 0))?;
        }
        if cx.me == cx.last {
            world.probe(None, None)?;
            assert_eq!(same.probe(None, None)?.source, 0);
            assert_eq!((same.recv(None, None, &mut word)?.source, word), (0, message(1, 0)));
            assert_eq!(reversed.probe(None, None)?.source, cx.last);
            assert!(same.try_probe(None, None)?.is_none());
        }
        assert_eq!((world.recv(None, None, &mut word)?.source, word), (cx.previous, message(0, cx.previous)));
        assert!(world.try_probe(None, None)?.is_none());
        if cx.me == cx.last {
            assert_eq!((reversed.recv(None, None, &mut word)?.source, word), (cx.last, message(2, 0)));
        }
        Ok(())
    })
}

fn a_later_team_gets_no_leftovers(cx: &Context) -> Result<()> {
    let earlier = cx.world.split(0, 0)?;
    earlier.send(cx.me, 0, &[1u8])?;
    drop(earlier);
    let (later, mut byte) = (cx.world.split(0, 0)?, [0u8]);
    later.sendrecv(cx.me, &[2], cx.me, &mut byte, 0)?;
    assert_eq!(byte, [2]);
    Ok(())
}

/// The last message is long enough to wait for its receive.
fn a_dropped_team_holds_up_no_sender(cx: &Context) -> Result<()> {
    let team = Some(cx.world.split(0, 0)?).filter(|_| cx.me == 0);
    cx.world.barrier()?;
    for len in [8, 1000, 200_000] {
        team.iter().try_for_each(|team| team.send(cx.last, 0, &vec![0u8; len]))?;
    }
    cx.world.barrier()
}

fn collectives_pass_a_wildcard_receive(cx: &Context) -> Result<()> {
    let (world, mut stray) = (cx.world, [0usize; 64]);
    world.scope(|scope| {
        let receive = scope.recv(None, None, &mut stray);
        let team = world.split(0, 0)?;
        let (mut word, mut all) = ([cx.me], vec![0; cx.size]);
        team.sendrecv(cx.next, &[cx.me], cx.previous, &mut word, 0)?;
        assert_eq!(word, [cx.previous]);
        world.broadcast(0, &mut word)?;
        assert_eq!(team.allreduce_one(Reduction::Sum, word[0])?, cx.last * cx.size);
        world.alltoall(&vec![cx.me; cx.size], &mut all)?;
        assert_eq!(all, Vec::from_iter(0..cx.size));
        scope.barrier().wait()?;
        assert!(!receive.is_done(), "the receive took another call's message");
        world.barrier()?;
        world.send(cx.next, 9, &[cx.me])?;
        let (status, data) = receive.wait()?;
        assert_eq!((status.source, status.tag, data[0]), (cx.previous, 9, cx.previous));
        Ok(())
    })
}

/// Written against a team alone, with the tag that its caller uses too.
fn library(team: &Team) -> Result<()> {
    let (me, size) = (team.rank(), team.size());
    let (next, previous) = ((me + 1) % size, (me + size - 1) % size);
    let (mine, mut theirs, mut total) = (vec![team.world().rank(); 40_000], vec![0; 40_000], [me]);
    let status = team.scope(|scope| {
        let receive = scope.recv(None, 5, &mut theirs);
        scope.send(next, 5, &mine);
        scope.allreduce(Reduction::Sum, &mut total);
        team.progress()?;
        scope.barrier();
        Ok(receive.wait()?.0)
    })?;
    assert_eq!((status.source, total), (previous, [size * (size - 1) / 2]));
    assert!(theirs.iter().all(|&sender| Some(sender) == team.world_rank(previous)));
    assert_eq!(
        team.scope(|scope| scope.send(size, 5, &mine).wait()).unwrap_err().kind(),
        ErrorKind::NoSuchRank
    );
    Ok(())
}

fn a_library_runs_its_scope_on_any_team(cx: &Context) -> Result<()> {
    let (world, mut word) = (cx.world, [0]);
    let (half, whole) = (world.split(cx.me % 2, cx.last - cx.me)?, world.split(0, 0)?);
    for (own, lent) in [(&**world, [&half, &whole]), (&whole, [&half, &**world])] {
        own.scope(|scope| {
            let receive = scope.recv(None, 5, &mut word);
            lent.into_iter().try_for_each(library)?;
            assert!(!receive.is_done(), "the caller's receive took the library's message");
            own.barrier()?;
            own.send(cx.next, 5, &[cx.me])?;
            receive
                .wait()
                .map(|(status, word)| assert_eq!((status.source, word[0]), (cx.previous, cx.previous)))
        })?;
    }
    Ok(())
}

fn a_team_outlives_its_parent(cx: &Context) -> Result<()> {
    fn quarter(world: &World) -> Result<Team<'_>> {
        let half = world.split(world.rank() % 2, 0)?;
        half.split(half.rank() % 2, 0)
    }
    let team = quarter(cx.world)?;
    assert_members(cx, &team, (cx.me % 4..cx.size).step_by(4));
    library(&team)
}

/// More collectives than run at once must not hold up another team's.
fn scopes_of_two_teams_start_in_any_order(cx: &Context) -> Result<()> {
    let teams = [cx.world.split(0, 0)?, cx.world.split(0, 0)?];
    teams[0].scope(|many| {
        let start_many = || (0..40).for_each(|_| _ = many.barrier());
        if cx.me == 0 {
            start_many();
        }
        teams[1].scope(|one| one.barrier().wait())?;
        if cx.me != 0 {
            start_many();
        }
        Ok(())
    })
}
