//! Misuse that must not compile.
//!
//! Each entry is compiled twice. Without its `misuse!` it is a function of this crate, which shows
//! that the rest is right. With it, it is a `compile_fail` doctest. Only nightly rustdoc compares
//! the error codes.

#![allow(dead_code, unused_mut, unused_variables, reason = "compiled, never called")]

macro_rules! misuse {
    ($($tokens:tt)*) => {};
}

macro_rules! rejected {
    ($($name:ident, $code:ident, |$world:ident| $body:block)*) => {$(
        #[doc = concat!("```compile_fail,", stringify!($code))]
        #[doc = "macro_rules! misuse { ($($tokens:tt)*) => { $($tokens)* } }"]
        #[doc = concat!("fn check(", stringify!($world), ": &spmd::World) -> spmd::Result<()>")]
        #[doc = stringify!($body)]
        #[doc = "fn main() {}"]
        #[doc = "```"]
        fn $name($world: &spmd::World) -> spmd::Result<()> $body
    )*};
}

rejected! {
    free_while_sending, E0505, |world| {
        let data = vec![0u8; 8];
        let lent = &data;
        world.scope(|scope| {
            scope.send(1, 0, lent);
            misuse!(drop(data););
            Ok(())
        })
    }

    free_a_buffer_while_receiving, E0505, |world| {
        let mut buffer = world.buffer::<u8>(8)?;
        let lent = &mut buffer[..];
        world.scope(|scope| {
            scope.recv(1, 0, lent);
            misuse!(drop(buffer););
            Ok(())
        })
    }

    lend_what_dies_before_the_scope_ends, E0597, |world| {
        let outside = [0u8; 8];
        world.scope(|scope| {
            let inside = [0u8; 8];
            scope.send(1, 0, &outside);
            misuse!(scope.send(1, 0, &inside););
            Ok(())
        })
    }

    read_while_receiving, E0503, |world| {
        let mut data = [0u8; 8];
        world.scope(|scope| {
            scope.recv(1, 0, &mut data);
            misuse!(let early = data[0];);
            Ok(())
        })
    }

    read_after_forgetting_a_get, E0503, |world| {
        let (region, mut data) = (world.region::<u8>(8)?, [0u8; 8]);
        world.scope(|scope| {
            let get = scope.get(region.at(1), &mut data);
            misuse!(std::mem::forget(get); let early = data[0];);
            Ok(())
        })
    }

    write_while_putting, E0506, |world| {
        let (region, mut data) = (world.region::<u8>(8)?, [0u8; 8]);
        world.scope(|scope| {
            data[0] = 1;
            misuse!(scope.put(region.at(1), &data); data[0] = 2;);
            Ok(())
        })
    }

    receive_twice_into_one_place, E0499, |world| {
        let mut data = [0u8; 8];
        world.scope(|scope| {
            scope.recv(1, 0, &mut data);
            misuse!(scope.recv(2, 0, &mut data););
            Ok(())
        })
    }

    send_what_is_being_received, E0502, |world| {
        let mut data = [0u8; 8];
        world.scope(|scope| {
            scope.recv(1, 0, &mut data);
            misuse!(world.send(2, 0, &data)?;);
            Ok(())
        })
    }

    read_behind_a_shared_view, E0503, |world| {
        let (region, mut data) = (world.region::<u8>(8)?, [0u8; 8]);
        world.scope(|scope| {
            scope.get_shared(region.at(1), spmd::Shared::from_mut(&mut data));
            misuse!(let early = data[0];);
            Ok(())
        })
    }

    take_a_handle_out_of_its_scope, E0521, |world| {
        let mut escaped: Option<spmd::Pending<'_, ()>> = None;
        world.scope(|scope| {
            let send = scope.send(1, 0, &[0u8]);
            misuse!(escaped = Some(send););
            Ok(())
        })
    }

    share_the_world_with_a_thread, E0277, |world| {
        fn crosses_threads<T: Send>() {}
        crosses_threads::<&spmd::Config>();
        misuse!(crosses_threads::<&spmd::World>(););
        Ok(())
    }

    move_the_world_to_a_thread, E0277, |world| {
        fn crosses_threads<T: Send>() {}
        crosses_threads::<spmd::Config>();
        misuse!(crosses_threads::<spmd::World>(););
        Ok(())
    }

    move_a_region_to_a_thread, E0277, |world| {
        fn crosses_threads(_: impl Send) {}
        let region = world.region::<u8>(8)?;
        crosses_threads(world.buffer::<u8>(8)?);
        misuse!(crosses_threads(region););
        Ok(())
    }

    derive_with_padding, E0080, |world| {
        #[derive(Clone, Copy, spmd::Pod, spmd::Zeroable)]
        #[repr(C, packed)]
        struct Dense<T>(u8, T);
        misuse!(#[derive(Clone, Copy, spmd::Pod, spmd::Zeroable)] #[repr(C)] struct Padded(u8, u32););
        world.send(1, 0, &[Dense(1, 2u32)])
    }

    derive_with_a_field_that_is_not_plain, E0277, |world| {
        misuse!(#[derive(Clone, Copy, spmd::Pod, spmd::Zeroable)] #[repr(C)] struct Flag(bool););
        Ok(())
    }

    refill_while_sending, E0506, |world| {
        let data = &mut [0u8; 8][..];
        world.scope(|scope| {
            scope.send_mut(1, 0, data);
            misuse!(data[0] = 1;);
            Ok(())
        })
    }

    keep_a_buffer_after_the_job, E0521, |world| {
        let mut escaped: Option<spmd::Buffer<'_, u8>> = None;
        spmd::run(|world| {
            let buffer = world.buffer::<u8>(8)?;
            misuse!(escaped = Some(buffer););
            Ok::<_, spmd::Error>(())
        });
        Ok(())
    }

    keep_a_team_after_the_job, E0521, |world| {
        let mut escaped: Option<spmd::Team<'_>> = None;
        spmd::run(|world| {
            let team = world.split(0, 0)?.host_team()?;
            misuse!(escaped = Some(team););
            Ok::<_, spmd::Error>(())
        });
        Ok(())
    }

    use_a_local_view_after_free, E0505, |world| {
        let region = world.region::<u8>(8)?;
        let view = region.local();
        view.load(0);
        region.free()?;
        misuse!(view.load(0););
        Ok(())
    }

    use_a_remote_view_after_free, E0505, |world| {
        let region = world.region::<u8>(8)?;
        let view = region.at(1);
        world.put(view, &[1])?;
        region.free()?;
        misuse!(world.put(view, &[1])?;);
        Ok(())
    }

    use_a_view_within_exclusive, E0502, |world| {
        let mut region = world.region::<u8>(8)?;
        let view = region.local();
        view.store(0, 1);
        region.exclusive(|bytes| {
            misuse!(view.store(0, 1););
        })
    }

    enter_exclusive_while_putting, E0502, |world| {
        let mut region = world.region::<u8>(8)?;
        world.scope(|scope| {
            region.exclusive(|_| ())?;
            scope.put(region.at(1), &[1]);
            misuse!(region.exclusive(|_| ())?;);
            Ok(())
        })
    }

    keep_the_slice_after_exclusive, E0521, |world| {
        let mut region = world.region::<u8>(8)?;
        let mut escaped: Option<&mut [u8]> = None;
        region.exclusive(|bytes| {
            misuse!(escaped = Some(bytes););
        })
    }

    receive_what_is_not_plain_data, E0277, |world| {
        world.recv(1, 0, &mut [0u8])?;
        misuse!(world.recv(1, 0, &mut [false])?;);
        Ok(())
    }
}
