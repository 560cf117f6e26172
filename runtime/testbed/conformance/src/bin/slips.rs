//! Short programs with one slip each, whose outcome shows only when the job ends.

#![forbid(unsafe_code)]

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use spmd::{Buffer, ErrorKind, Plan, Pod, Reduction, Result, Team, Topology, World, Zeroable};

#[derive(Parser)]
struct Options {
    slip: Slip,
    /// The collective that it happens in
    #[arg(default_value = "broadcast")]
    call: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Slip {
    /// Rank 1 alone gives arguments that are refused, and goes on
    Refused,
    /// The last rank has another element type than rank 0, and those between have bytes
    OtherType,
    /// Two teams of the same ranks broadcast in opposite orders, which is allowed
    CrossedTeams,
    /// Each rank of a team names itself as the root
    TwoRoots,
    /// The same in a team that is never dropped, and before other calls
    TwoRootsEarlier,
    /// Only rank 0 makes a team's last call
    ExtraCall,
    Unreceived,
    ToDroppedTeam,
    Untaken,
    /// For a job with less than 2 GB of address space
    TooMuch,
    /// The body of a scope fails while the receiver of its send sleeps
    LatePeer,
    /// A handler of exchange makes a collective call
    InHandler,
    /// After a team's collective, rank 0 waits for a message that rank 1 never sends
    NeverSent,
    /// A send is withdrawn while recv_vec is about to take it
    Withdrawn,
    /// The closure of allreduce_with owns a region, which is allowed
    OwningClosure,
    /// A team gets past the compiler and out of its job, and is used there
    EscapedTeam,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Weight(f64);

fn main() -> ExitCode {
    let Options { slip, call } = Options::parse();
    let mut escaped = None;
    let code = spmd::run(|world| {
        let (me, last) = (world.rank(), world.size() - 1);
        match slip {
            Slip::Refused => refused(world, &call),
            Slip::OtherType if me == 0 => with_type::<Weight>(world, &call),
            Slip::OtherType if me == last => with_type::<i64>(world, &call),
            Slip::OtherType => with_type::<[u8; 8]>(world, &call),
            Slip::CrossedTeams => crossed_teams(world),
            Slip::TwoRoots => world.split(0, 0)?.broadcast(me, &mut [0u16]),
            Slip::TwoRootsEarlier => two_roots_earlier(world),
            Slip::ExtraCall => {
                let team = world.split(0, 0)?;
                (0..1 + usize::from(me == 0)).try_for_each(|_| team.broadcast(0, &mut [0u16]))
            }
            Slip::Unreceived => world.send((me + 1) % world.size(), 7, &[0.5f32; 3]),
            Slip::ToDroppedTeam => {
                let team = Some(world.split(0, 0)?).filter(|_| me == 0);
                team.map_or(Ok(()), |team| team.send(last, 9, &vec![0u8; 1 << 20]))
            }
            Slip::Untaken if me == last => world.publish(&[0u8; 5]),
            Slip::Untaken => Ok(()),
            Slip::TooMuch => too_much(world, &call),
            Slip::LatePeer => late_peer(world),
            Slip::NeverSent => never_sent(world),
            Slip::Withdrawn => withdrawn(world),
            Slip::OwningClosure => {
                let region = world.region::<u64>(1)?;
                world.allreduce_with(&mut [1], move |a, b| a + b + region.len())
            }
            Slip::EscapedTeam => Team::split(world, 0, 0).map(|team| escaped = Some(escape(team))),
            Slip::InHandler => {
                world.exchange((me == 0).then_some((last, 0u8)), |_, _, _| _ = world.barrier())
            }
        }
    });
    if let Some((team, mut buffer)) = escaped {
        buffer.fill(7);
        drop(buffer);
        match &*call {
            "barrier" => team.barrier().unwrap(),
            "region" => _ = team.world().region::<u8>(1),
            _ => {}
        }
    }
    code
}

fn escape(team: Team<'static>) -> (&'static Team<'static>, Buffer<'static, u8>) {
    let team = Box::leak(Box::new(team));
    (team, team.world().buffer(100_000).unwrap())
}

/// The second round fits the call in which the other rank may still be waiting.
fn refused(world: &World, call: &str) -> Result<()> {
    for round in 0..2u32 {
        let slips = round == 0 && world.rank() == 1;
        let (root, reduction) = if slips { (99, Reduction::Xor) } else { (1, Reduction::Max) };
        let (mine, mut data) = ([round as f32], [round as f32; 2]);
        let outcome = match call {
            "broadcast" => world.broadcast(root, &mut data),
            "chunk" => world.broadcast_with(1, &mut data, Plan::default().chunk(if slips { 0 } else { 8 })),
            "allreduce" => world.allreduce(reduction, &mut data),
            "scoped" => world.scope(|scope| scope.allreduce(reduction, &mut data).wait().map(drop)),
            "reduce" => world.reduce(0, reduction, &mut data),
            "reduce_scatter" => world.reduce_scatter(reduction, &[round as f32; 2], &mut data[..1]),
            "scan" => world.scan(reduction, &mut data),
            "gather" => world.gather(root - 1, &mine, &mut data),
            "gatherv" => world.gatherv(root - 1, &mine, &mut Vec::new()).map(drop),
            "scatter" => world.scatter(root, &[round as f32; 2], &mut data[..1]),
            _ => world.region::<u64>(if slips { usize::MAX } else { 1 }).map(drop),
        };
        assert_eq!(outcome.is_err(), slips);
        assert!(data == [round as f32; 2], "wrong data");
    }
    Ok(())
}

fn with_type<T: Pod>(world: &World, call: &str) -> Result<()> {
    let (mut one, mut all) = ([T::zeroed()], vec![T::zeroed(); world.size()]);
    let chain = Plan::new(Topology::Linear);
    match call {
        "broadcast" => world.broadcast_with(0, &mut one, chain)?,
        "long-broadcast" => world.broadcast_with(0, &mut [T::zeroed()].repeat(100_000), chain)?,
        "gather" => world.gather(world.size() - 1, &one, &mut all)?,
        "scatter" => world.scatter(0, &all, &mut one)?,
        "allgather" => world.allgather(&one, &mut all)?,
        "allgatherv" => _ = world.allgatherv(&one, &mut all)?,
        "gatherv" => _ = world.gatherv(world.size() - 1, &one, &mut all)?,
        "alltoall" => world.alltoall(&all.clone(), &mut all)?,
        "alltoallv" => _ = world.alltoallv(&all.clone(), &vec![1; world.size()], &mut all)?,
        "allreduce_with" => world.allreduce_with(&mut one, |first, _| first)?,
        "exchange" => world.exchange([(world.size() - 1, one[0])], |_, _, _| ())?,
        _ => _ = world.region::<T>(1)?,
    }
    assert!(world.rank() < world.size() - 1, "wrong data");
    Ok(())
}

/// The teams' numbers differ in the same bit as their first calls do.
fn crossed_teams(world: &World) -> Result<()> {
    let teams = [world.split(0, 0)?, world.split(0, 0)?];
    teams[0].scatter(0, &[0u64; 2], &mut [0])?;
    teams[1].allgather(&[0u64], &mut [0; 2])?;
    for which in if world.rank() == 0 { [0, 1] } else { [1, 0] } {
        let mut word = [which + 100 * world.rank()];
        teams[which].broadcast(0, &mut word)?;
        assert!(word == [which], "wrong data");
    }
    Ok(())
}

fn two_roots_earlier(world: &World) -> Result<()> {
    let team = Box::leak(Box::new(world.split(0, 0)?));
    team.broadcast(world.rank(), &mut [0u16])?;
    (0..20).try_for_each(|_| team.broadcast::<u8>(0, &mut []))?;
    (0..20).try_for_each(|_| world.split(0, 0).map(drop))
}

fn too_much(world: &World, call: &str) -> Result<()> {
    let (me, mine, mut all) = (world.rank(), vec![0u8; 1100 << 20], Vec::new());
    match call {
        "allgatherv" => world.allgatherv(&mine, &mut all).map(drop),
        "gatherv" => world.gatherv(0, &mine, &mut all).map(drop),
        "alltoallv" => world.alltoallv(&mine, &[mine.len(), 0], &mut all).map(drop),
        "send" => world.send(me, 0, &mine),
        _ if me == 0 => world.send(1, 0, &mine),
        _ => world.recv_vec::<u8>(0, 0).map(drop),
    }
}

fn late_peer(world: &World) -> Result<()> {
    let mut data = vec![world.rank() as u8; 1 << 20];
    if world.rank() == 1 {
        std::thread::sleep(Duration::from_secs(4));
        world.recv(0, 0, &mut data)?;
        assert!(data.iter().all(|&byte| byte == 0), "wrong data");
        return Ok(());
    }
    let outcome = world.scope(|scope| {
        scope.send(1, 0, &data);
        world.send(4242, 0, &data)
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::NoSuchRank);
    Ok(())
}

fn never_sent(world: &World) -> Result<()> {
    let team = world.split(0, 0)?;
    team.barrier()?;
    match world.rank() {
        0 => _ = world.recv(1, 0, &mut [0u64])?,
        _ => std::thread::sleep(Duration::from_millis(1500)),
    }
    Ok(())
}

fn withdrawn(world: &World) -> Result<()> {
    /// So many calls that move nothing make the next one poll.
    const CALLS_PER_POLL: usize = 8192;
    let (region, long) = (world.region::<u64>(1)?, vec![7u64; 100_000]);
    if world.rank() == 0 {
        std::thread::sleep(Duration::from_millis(100));
        let failed = world.scope(|scope| {
            scope.send(1, 0, &long);
            world.send(4242, 0, &long)
        });
        assert!(failed.is_err());
        return world.send(1, 0, &[1u64, 2]);
    }
    world.progress()?;
    (0..CALLS_PER_POLL).try_for_each(|_| world.get(region.at(1), &mut []))?;
    std::thread::sleep(Duration::from_millis(300));
    let (_, data) = world.recv_vec::<u64>(0, 0)?;
    assert!(data == long || data == [1, 2], "wrong data");
    Ok(())
}
