//! Data is taken only as the type that it was sent as.

use spmd::{ErrorKind, Pod, Reduction, Result, Zeroable};

use super::{Case, case};
use crate::context::Context;
use crate::memory::{Memory, Private};
use crate::sizes::PER_PROTOCOL;

pub const CASES: &[Case] = &[
    case!(another_is_an_error),
    case!(a_run_of_tiny_messages_is_checked),
    case!(a_published_message_keeps_its_type),
    case!(like_types_match_in_messages),
    case!(like_types_match_in_collectives),
];

macro_rules! program_with_a_cell {
    ($name:ident) => {
        mod $name {
            #[derive(Clone, Copy, Debug, PartialEq, super::Pod, super::Zeroable)]
            #[repr(C, packed)]
            pub struct Cell<T>(pub T);
        }
    };
}
program_with_a_cell!(ocean);
program_with_a_cell!(atmosphere);

/// It has the name of another type, but not its size.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Cell<T>(T, T);

#[track_caller]
fn assert_names<T>(outcome: Result<T>, sent: &str, taken: &str) {
    let error = outcome.map(drop).expect_err("the types were not compared");
    let names_both = error.message().contains(&format!("as {sent}")) && error.message().contains(taken);
    assert!(names_both && error.kind() == ErrorKind::WrongType, "{error}");
}

/// The receive's memory stays as it was, and the next message is not affected.
fn another_is_an_error(cx: &Context) -> Result<()> {
    let (world, from) = (cx.world, cx.previous);
    for (number, bytes) in PER_PROTOCOL.into_iter().enumerate() {
        let sent = vec![ocean::Cell(-5i8); bytes];
        let mut memory = Private::new(world, Memory::PRIVATE[number % 2], bytes.next_multiple_of(4))?;
        let (mut early, late) = (vec![0i8; bytes], spmd::cast_slice_mut::<u8, ocean::Cell<u8>>(&mut memory));
        world.scope(|scope| {
            let posted = scope.recv(from, 0, &mut early);
            world.barrier()?;
            (0..4).for_each(|tag| drop(scope.send(cx.next, tag, &sent)));
            assert_names(posted.wait(), "Cell<i8>", "i8");
            assert_names(world.recv(from, 1, late), "Cell<i8>", "Cell<u8>");
            assert_names(world.recv_vec::<f64>(None, 2), "Cell<i8>", "f64");
            assert_eq!(world.recv_vec::<ocean::Cell<i8>>(from, 3)?.1, sent);
            Ok(())
        })?;
        assert!(early.iter().all(|&byte| byte == 0) && memory.iter().all(|&byte| byte == 0));
    }
    world.send(cx.next, 0, &[Cell(1i8, 2)])?;
    assert_names(world.recv_vec::<ocean::Cell<i8>>(from, 0), "Cell<i8> (2 B)", "Cell<i8> (1 B)");
    world.send(cx.next, 0, &[-5])?;
    assert_names(world.recv(from, 0, &mut [0i64]), "i32", "i64");
    Ok(())
}

fn a_run_of_tiny_messages_is_checked(cx: &Context) -> Result<()> {
    let mut words = [0u32; 20];
    cx.world.scope(|scope| {
        let receives = Vec::from_iter(words.chunks_mut(1).map(|word| scope.recv(cx.previous, 0, word)));
        cx.world.barrier()?;
        (0..19).for_each(|_| drop(scope.send(cx.next, 0, &[1u32])));
        scope.send(cx.next, 0, &[1f32]);
        assert_names(receives.into_iter().last().unwrap().wait(), "f32", "u32");
        Ok(())
    })
}

fn a_published_message_keeps_its_type(cx: &Context) -> Result<()> {
    if cx.me == cx.last {
        cx.world.publish(&[ocean::Cell(1f32)])?;
    }
    let message = cx.world.next_published()?;
    assert_names(message.to_vec::<u32>(), "Cell<f32>", "u32");
    assert_eq!(message.to_vec::<[atmosphere::Cell<f32>; 1]>()?, [[atmosphere::Cell(1.0)]]);
    assert_eq!(message.to_vec::<u8>()?, 1f32.to_ne_bytes());
    Ok(())
}

fn like_types_match_in_messages(cx: &Context) -> Result<()> {
    fn travel<S: Pod, R: Pod>(cx: &Context, sent: S) -> Result<Vec<R>> {
        let sent = [sent];
        cx.world.scope(|scope| {
            scope.send(cx.next, 0, &sent);
            Ok(cx.world.recv_vec(cx.previous, 0)?.1)
        })
    }
    assert_eq!(travel::<_, u64>(cx, 7usize)?, [7]);
    assert_eq!(travel::<_, isize>(cx, [[-7i64; 2]; 2])?, [-7; 4]);
    assert_eq!(travel::<_, u8>(cx, 7u16)?, 7u16.to_ne_bytes());
    assert_eq!(travel::<_, u16>(cx, 7u16.to_ne_bytes())?, [7]);
    assert_eq!(travel::<_, atmosphere::Cell<u64>>(cx, ocean::Cell(7usize))?, [atmosphere::Cell(7)]);
    Ok(())
}

/// The ranks take turns at `u64`, `usize`, pairs and bytes.
fn like_types_match_in_collectives(cx: &Context) -> Result<()> {
    fn take_part<T: Pod>(cx: &Context) -> Result<()> {
        let words = |rank: usize| [rank as u64; 2];
        let (world, mine, mut all) = (cx.world, words(cx.me), Vec::<T>::new());
        let (mine, each) = (spmd::cast_slice::<u64, T>(&mine), 16 / size_of::<T>());
        assert_eq!(world.allgatherv(mine, &mut all)?, vec![each; cx.size]);
        let expected = Vec::from_iter((0..cx.size).map(words));
        assert_eq!(spmd::cast_slice::<T, u8>(&all), spmd::cast_slice::<_, u8>(&expected));
        world.allgather(mine, &mut all)?;
        assert_eq!(world.alltoallv(&all.clone(), &vec![each; cx.size], &mut all)?, vec![each; cx.size]);
        assert_eq!(spmd::cast_slice::<T, u8>(&all), spmd::cast_slice::<_, u8>(&vec![words(cx.me); cx.size]));
        world.region::<T>(each)?.free()
    }
    let ways = [take_part::<u64>, take_part::<usize>, take_part::<[u64; 2]>, take_part::<u8>];
    (0..ways.len()).try_for_each(|turn| ways[(cx.me + turn) % ways.len()](cx))?;
    let sum = match cx.me % 2 {
        0 => cx.world.allreduce_one(Reduction::Sum, 1usize)?,
        _ => cx.world.allreduce_one(Reduction::Sum, 1u64)? as usize,
    };
    assert_eq!(sum, cx.size);
    Ok(())
}
