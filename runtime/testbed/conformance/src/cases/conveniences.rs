//! What a program needs beside moving data: its own errors, its threads, and its buffers back.

use std::io;

use spmd::{Reduction, Result};

use super::{Case, case};
use crate::context::Context;
use crate::memory::is_mapped;
use crate::sizes::PER_PROTOCOL;

pub const CASES: &[Case] = &[
    case!(a_sent_slice_is_refilled),
    case!(own_errors_leave_a_scope),
    case!(an_error_names_its_call),
    case!(buffers_cross_threads),
];

fn a_sent_slice_is_refilled(cx: &Context) -> Result<()> {
    for len in PER_PROTOCOL {
        let (mut outgoing, mut incoming) = (vec![0u8; len], vec![0u8; len]);
        cx.world.scope(|scope| {
            let (mut outgoing, mut incoming) = (&mut outgoing[..], &mut incoming[..]);
            for round in 1..3 {
                outgoing.fill(round);
                let receive = scope.recv(cx.previous, 0, incoming);
                outgoing = scope.send_mut(cx.next, 0, outgoing).wait()?;
                incoming = receive.wait()?.1;
                assert!(incoming.iter().all(|&byte| byte == round));
            }
            Ok(())
        })?;
    }
    let (region, mut word) = (cx.world.region::<u32>(2)?, [5]);
    cx.world.scope(|scope| {
        let word = scope.put_mut(region.at(cx.next), &mut word).wait()?;
        word[0] = 6;
        scope.put_mut(region.at(cx.next).slice(1..), word).wait().map(drop)
    })?;
    cx.world.barrier()?;
    assert_eq!([0, 1].map(|index| region.local().load(index)), [5, 6]);
    region.free()
}

fn own_errors_leave_a_scope(cx: &Context) -> Result<()> {
    let mut word = [0u8];
    let outcome: std::result::Result<_, Box<dyn std::error::Error>> = cx.world.try_scope(|scope| {
        scope.recv(cx.previous, 0, &mut word);
        Ok(std::fs::read(cx.options.scratch.join("nothing"))?)
    });
    assert_eq!(
        outcome.unwrap_err().downcast_ref::<io::Error>().map(io::Error::kind),
        Some(io::ErrorKind::NotFound)
    );
    // Programs rely on this being inferred, which any further `From` for `Error` would end.
    (0..2).try_for_each(|_| {
        cx.world.barrier()?;
        Ok(())
    })?;
    Ok(())
}

#[track_caller]
fn assert_fails_here<T>(outcome: Result<T>) {
    let (error, here) = (outcome.map(drop).unwrap_err(), std::panic::Location::caller());
    assert!(error.to_string().ends_with(&format!("(at {}:{})", here.file(), here.line())), "{error}");
}

fn an_error_names_its_call(cx: &Context) -> Result<()> {
    let (world, nobody, word) = (cx.world, cx.size, &mut [0u64]);
    let (region, team) = (world.region::<u64>(0)?, world.split(0, 0)?);
    let at = region.at(cx.next);
    assert_fails_here(world.send(nobody, 0, word));
    assert_fails_here(team.recv(nobody, 0, word));
    assert_fails_here(world.sendrecv(0, &[0], nobody, word, 0));
    assert_fails_here(world.recv_vec::<u8>(nobody, 0));
    assert_fails_here(world.put(at, word));
    assert_fails_here(world.get(at, word));
    assert_fails_here(world.swap(at, 0));
    assert_fails_here(world.put_signal(at, word, at));
    assert_fails_here(world.wait_signal(region.local(), 1));
    assert_fails_here(team.broadcast(nobody, word));
    assert_fails_here(world.allreduce_one(Reduction::Xor, 0.5));
    assert_fails_here(world.allgather(word, &mut []));
    assert_fails_here(world.alltoall(&[0u8; 1000][..cx.size], &mut []));
    assert_fails_here(world.alltoallv(word, &[], &mut Vec::new()));
    assert_fails_here(world.exchange([(nobody, 0u8)], |_, _, _| ()));
    assert_fails_here(world.buffer::<u8>(1 << 50));
    assert_fails_here(world.region::<u8>(1 << 50));
    assert_fails_here(world.region::<u64>(usize::MAX));
    assert_fails_here(world.scope(|scope| scope.add(at, 1).wait()));
    world.send(cx.me, 0, &[1u64, 2])?;
    assert_fails_here(world.recv(cx.me, 0, word));
    assert!(format!("{world:?} {team:?} {at:?}").contains(&format!("size: {}", cx.size)));
    region.free()
}

fn buffers_cross_threads(cx: &Context) -> Result<()> {
    let mut buffer = cx.world.buffer::<u64>(4)?;
    let start = buffer.as_ptr();
    std::thread::scope(|threads| _ = threads.spawn(|| buffer[3] = 7));
    std::thread::scope(|threads| _ = threads.spawn(|| assert_eq!(format!("{buffer:?}"), "[0, 0, 0, 7]")));
    std::thread::scope(|threads| _ = threads.spawn(move || drop(buffer)));
    assert!(!is_mapped(start), "the buffer was never freed");
    Ok(())
}
