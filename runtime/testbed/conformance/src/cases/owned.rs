//! The calls that size or own their memory, and waiting for a word.

use spmd::{ErrorKind, Result, Shared};

use super::{Case, case};
use crate::context::Context;
use crate::sizes::{LONG, PER_PROTOCOL};
use crate::soak::resident_kib;
use crate::teams;

pub const CASES: &[Case] = &[
    case!(vectors_of_every_length_move_through_a_scope),
    case!(a_vector_that_does_not_fit_is_an_error),
    case!(an_open_receive_is_cancelled),
    case!(a_long_scope_keeps_flat_memory),
    case!(a_status_counts_elements),
    case!(a_root_sizes_the_others_vectors),
    case!(a_word_is_waited_for),
];

/// The same addresses come back with other bytes, which a registration that outlived its `Vec` would miss.
fn vectors_of_every_length_move_through_a_scope(cx: &Context) -> Result<()> {
    cx.world.scope(|scope| {
        for (round, len) in PER_PROTOCOL.into_iter().chain([LONG; 3]).enumerate() {
            let (pattern, early) =
                (cx.fresh_pattern(), (round % 2 == 0).then(|| scope.recv_vec::<u8>(cx.previous, 1)));
            let send = scope.send_owned(cx.next, 1, pattern.of(cx.me).bytes(len));
            let (status, data) = early.unwrap_or_else(|| scope.recv_vec(cx.previous, 1)).wait()?;
            assert_eq!((status.source, status.len, data.len()), (cx.previous, len, len));
            pattern.of(cx.previous).check(&data, "an owned message");
            send.wait()?;
        }
        Ok(())
    })
}

fn a_vector_that_does_not_fit_is_an_error(cx: &Context) -> Result<()> {
    cx.world.scope(|scope| {
        for len in [3, LONG] {
            scope.send_owned(cx.next, 0, vec![1u8; len]);
            scope.send_owned(cx.next, 0, vec![1i32; len]);
            let kinds = [(); 2].map(|()| scope.recv_vec::<u32>(cx.previous, 0).wait().unwrap_err().kind());
            assert_eq!(kinds, [ErrorKind::InvalidArgument, ErrorKind::WrongType]);
        }
        assert_eq!(scope.send_owned(cx.size, 0, vec![1u8]).wait().unwrap_err().kind(), ErrorKind::NoSuchRank);
        assert_eq!(scope.recv_vec::<u8>(cx.size, 0).wait().unwrap_err().kind(), ErrorKind::NoSuchRank);
        Ok(())
    })
}

fn an_open_receive_is_cancelled(cx: &Context) -> Result<()> {
    cx.world.scope(|scope| {
        let [matched, open] = [(); 2].map(|()| scope.recv_vec::<u16>(None, None));
        cx.world.send(cx.me, 4, &[5u16, 6])?;
        assert_eq!(open.cancel()?, None);
        assert_eq!(matched.cancel()?.map(|(status, data)| (status.tag, data)), Some((4, vec![5, 6])));
        Ok(())
    })
}

/// No handle of a send is waited for, and every other message is received into a handle that is dropped.
fn a_long_scope_keeps_flat_memory(cx: &Context) -> Result<()> {
    const BYTES: usize = 200_000;
    let (rounds, mut warm) = (cx.by_effort(4, 40, 200), 0);
    cx.world.scope(|scope| {
        for round in 0..rounds {
            warm = if round == rounds / 2 { resident_kib().unwrap() } else { warm };
            (0..2).for_each(|_| _ = scope.send_owned(cx.next, 0, vec![1u8; BYTES]));
            scope.recv_vec::<u8>(cx.previous, 0);
            scope.recv_vec::<u8>(cx.previous, 0).wait()?;
            cx.world.barrier()?;
        }
        let grown = resident_kib().unwrap().saturating_sub(warm);
        assert!(grown < 3000, "memory grew by {grown} KiB");
        Ok(())
    })
}

fn a_status_counts_elements(cx: &Context) -> Result<()> {
    #[derive(Clone, Copy, spmd::Pod, spmd::Zeroable)]
    #[repr(C)]
    struct Pair(u32, [u8; 8]);
    let (world, me, sent, mut into) = (cx.world, cx.me, [[1.5f64; 2]; 3], [[0.0f64; 2]; 5]);
    (0..4).try_for_each(|_| world.send(me, 0, &sent))?;
    world.send(me, 1, &[Pair(1, [2; 8]); 7])?;
    assert_eq!(
        [world.probe(me, 0)?.len, world.probe(me, 1)?.len, world.recv_vec::<u8>(me, 1)?.0.len],
        [6, 7, 84]
    );
    assert_eq!([world.recv(me, 0, &mut into)?.len, world.recv_vec::<f64>(me, 0)?.0.len], [3, 6]);
    assert_eq!(world.scope(|scope| Ok(scope.recv(me, 0, &mut into).wait()?.0.len))?, 3);
    assert_eq!(world.scope(|scope| scope.recv_shared(me, 0, Shared::from_mut(&mut into)).wait())?.len, 3);
    assert_eq!(world.sendrecv(cx.next, &sent, cx.previous, &mut into, 2)?.len, 3);
    Ok(())
}

fn a_root_sizes_the_others_vectors(cx: &Context) -> Result<()> {
    teams::in_each(cx, |ranks| {
        let (team, root) = (ranks.team, ranks.size / 2);
        for len in [0, 3, cx.by_effort(3000, 40_000, 40_000)] {
            let mut data = if ranks.me == root { vec![7u32; len] } else { vec![1; 5] };
            team.broadcastv(root, &mut data)?;
            assert!(data == vec![7; len]);
            let counts = Vec::from_iter((0..ranks.size).map(|rank| len * (rank % 3)));
            let all = Vec::from_iter((0..ranks.size).flat_map(|rank| vec![rank as u32; counts[rank]]));
            let (all, given) = if ranks.me == root { (&all[..], &counts[..]) } else { (&[][..], &[][..]) };
            team.scatterv(root, all, given, &mut data)?;
            assert!(data == vec![ranks.me as u32; counts[ranks.me]]);
        }
        let mut kept = vec![9u32];
        let refusals = [
            team.scatterv(root, &[1], &vec![2; ranks.size], &mut kept),
            team.broadcastv(ranks.size, &mut kept),
        ];
        assert_eq!(
            refusals.map(|refusal| refusal.unwrap_err().kind()),
            [ErrorKind::InvalidArgument, ErrorKind::NoSuchRank]
        );
        assert_eq!(kept, [9]);
        Ok(())
    })
}

fn a_word_is_waited_for(cx: &Context) -> Result<()> {
    let (world, words) = (cx.world, cx.world.region::<i16>(2)?);
    if cx.me > 0 {
        assert_eq!(world.wait_until(words.local().slice(1..), |word| word < 0)?, -(cx.me as i16));
    }
    world.put(words.at(cx.next).slice(1..), &[-1 - cx.me as i16])?;
    // The closure may call the runtime.
    world.wait_until(words.local().slice(1..), |word| world.progress().is_ok() && word < 0)?;
    let (mut long, mut odd) = ([[0u64; 2]], [0u32; 2]);
    let odd: &mut [[u8; 4]] = spmd::cast_slice_mut(&mut spmd::cast_slice_mut::<_, u8>(&mut odd)[1..5]);
    let refusals = [
        world.wait_until(words.local().slice(2..), |_| true).map(drop),
        world.wait_until(Shared::from_mut(&mut long), |_| true).map(drop),
        world.wait_until(Shared::from_mut(odd), |_| true).map(drop),
    ];
    let kinds = [ErrorKind::OutOfBounds, ErrorKind::InvalidArgument, ErrorKind::InvalidArgument];
    assert_eq!(refusals.map(|refusal| refusal.unwrap_err().kind()), kinds);
    words.free()
}
