//! Programs that free memory, fork, or run into a limit. Each asserts what it should see.

use std::process::{Command, ExitCode};

use rustix::process::{Pid, Resource, Rlimit, WaitOptions, WaitStatus, getrlimit, setrlimit, waitpid};
use spmd::{Buffer, ErrorKind, Result, World};

const MIB: usize = 1 << 20;

/// The address space that the files of this rank and its neighbours take here.
fn mapped() -> usize {
    let length = |line: &str| {
        let (start, end) = line.split_once(' ').unwrap().0.split_once('-').unwrap();
        usize::from_str_radix(end, 16).unwrap() - usize::from_str_radix(start, 16).unwrap()
    };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("memfd:spmd")).map(length).sum()
}

fn limit(resource: Resource, most: usize) {
    setrlimit(resource, Rlimit { current: Some(most as u64), ..getrlimit(resource) }).unwrap();
}

fn leave_address_space(room: usize) {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: usize = statm.split(' ').next().unwrap().parse().unwrap();
    limit(Resource::As, pages * rustix::param::page_size() + room);
}

/// From rank 0 to rank 1.
fn pass(world: &World, data: &mut [u8], value: u8) -> Result<()> {
    if world.rank() == 0 {
        data.fill(value);
        return world.send(1, 0, data);
    }
    world.recv(0, 0, data)?;
    assert!(data.iter().all(|&byte| byte == value));
    Ok(())
}

fn replace_buffers(world: &World, step: usize) -> Result<()> {
    let before = mapped();
    for round in 1..=30 {
        pass(world, &mut world.buffer(round * step)?, round as u8)?;
        // The peer's buffer of this round or the last may still be alive.
        assert!(mapped() <= before + round * step + 4 * MIB, "{} bytes in round {round}", mapped() - before);
    }
    world.barrier()?;
    assert!(mapped() <= before + 2 * MIB, "{} bytes stay mapped", mapped() - before);
    Ok(())
}

/// Rank 0 frees more buffers than its neighbours can be told of one by one.
fn free_many_buffers(world: &World) -> Result<()> {
    let (region, mut lent) = (world.region::<u8>(3 * MIB)?, world.buffer(8 * MIB)?);
    let before = mapped() - lent.len();
    pass(world, &mut lent, 1)?;
    world.barrier()?;
    let flag = world.region::<u8>(1)?;
    drop(lent);
    if world.rank() == 0 {
        (0..600).try_for_each(|_| world.buffer::<u8>(MIB + 1).map(drop))?;
        world.put(flag.at(1), &[1])?;
    }
    while world.rank() == 1 && flag.local().load(0) == 0 {
        std::thread::yield_now();
    }
    world.put(region.at(1 - world.rank()), &[7])?;
    flag.free()?;
    assert_eq!(region.local().load(0), 7);
    assert!(mapped() <= before + 2 * MIB, "{} bytes stay mapped", mapped() - before);
    Ok(())
}

fn free_regions(world: &World) -> Result<()> {
    let before = mapped();
    for len in [1, MIB, 5 * MIB, 20 * MIB] {
        world.region::<u8>(len)?.free()?;
        assert_eq!(mapped(), before);
    }
    Ok(())
}

/// In the parent, how the child ended.
fn fork() -> Option<WaitStatus> {
    // SAFETY: MPI's other threads are idle, so the child inherits no lock that is held.
    let child = Pid::from_raw(unsafe { libc::fork() })?;
    Some(waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap().1)
}

fn with_a_child(world: &World, deed: &str) -> Result<()> {
    let (region, mut buffer) = (world.region::<u8>(1)?, world.buffer::<u8>(4096)?);
    buffer[0] = 7;
    let Some(status) = fork() else {
        limit(Resource::Core, 0);
        match deed {
            "exits" => {}
            "returns" => return Ok(()),
            "fails" => return world.send(99, 0, &[0u8]),
            "panics" => panic!("on purpose"),
            "calls" => world.barrier()?,
            "drops" => drop(buffer),
            "writes" => *std::hint::black_box(&mut buffer[0]) = 1,
            "puts" => world.put(region.at(1 - world.rank()), &[1])?,
            _ => unreachable!(),
        }
        std::process::exit(0)
    };
    assert!(Command::new("true").status().unwrap().success());
    world.barrier()?;
    assert_eq!((std::hint::black_box(&buffer)[0], region.local().load(0)), (7, 0));
    println!("the child's code: {:?}", status.exit_status());
    Ok(())
}

fn regions_until_refused(world: &World, len: usize) -> Result<()> {
    let mut regions = Vec::new();
    let refusal = loop {
        match world.region::<u8>(len) {
            Ok(region) => regions.push(region),
            Err(refusal) => break refusal,
        }
    };
    assert_eq!(refusal.kind(), ErrorKind::Memory);
    println!("refused after {}: {refusal}", regions.len());
    regions.into_iter().try_for_each(|region| region.free())?;
    world.region::<u8>(4096)?.free()
}

fn send_without_address_space(world: &World) -> Result<()> {
    let (mut buffer, mut heap): (Buffer<u8>, _) = (world.buffer(32 * MIB)?, vec![0; 32 * MIB]);
    leave_address_space(16 * MIB);
    for (value, in_buffer) in [(1, [true, true]), (2, [true, false]), (3, [false, true])] {
        pass(world, if in_buffer[world.rank()] { &mut buffer } else { &mut heap }, value)?;
    }
    Ok(())
}

fn print_routes(world: &World) -> Result<()> {
    let (region, partner) = (world.region::<u8>(1)?, world.rank() ^ 1);
    world.put(region.at(partner), &[7])?;
    world.barrier()?;
    assert_eq!(region.local().load(0), 7);
    println!("{} to {partner}: {}", world.rank(), world.transport_to(partner).unwrap());
    Ok(())
}

fn run(world: &World, words: &[&str]) -> Result<()> {
    let last = world.rank() == world.size() - 1;
    match *words {
        ["replace-buffers", step] => replace_buffers(world, step.parse().unwrap()),
        ["free-many-buffers"] => free_many_buffers(world),
        ["free-regions"] => free_regions(world),
        ["child", deed] => with_a_child(world, deed),
        ["address-space", len] => {
            if last {
                leave_address_space(40 * MIB);
            }
            regions_until_refused(world, len.parse().unwrap())
        }
        ["file-size"] => {
            if last {
                limit(Resource::Fsize, 32 * MIB);
            }
            regions_until_refused(world, 3 * MIB)
        }
        ["many-regions"] => regions_until_refused(world, 8),
        ["no-room-to-map"] => send_without_address_space(world),
        ["routes"] => print_routes(world),
        ["one-lacks-memory"] => {
            if last {
                limit(Resource::Fsize, 0);
            }
            world.region::<u8>(16 * MIB).map(drop)
        }
        _ => panic!("there is no case {words:?}"),
    }
}

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    // Programs reword errors, so the runtime must not depend on their text.
    spmd::run(|world| run(world, &words).map_err(|error| error.to_string().to_uppercase()))
}
