//! The life of regions and buffers.

use spmd::{Result, Shared};

use super::{Case, case};
use crate::context::Context;
use crate::memory::{contents, is_mapped};
use crate::sizes::LONG;

pub const CASES: &[Case] = &[
    case!(start_zeroed_and_aligned),
    case!(may_be_empty),
    case!(count_in_elements),
    case!(survive_their_neighbours),
    case!(outlive_a_drop),
    case!(exclusive_comes_between_puts),
    case!(buffers_are_replaced),
    case!(are_replaced),
    case!(are_freed_once_all_have_dropped_them),
];

/// Each length comes twice, so that recycled memory is dirty.
fn start_zeroed_and_aligned(cx: &Context) -> Result<()> {
    let check_then_soil = |bytes: &mut [u8], len: usize| {
        assert_eq!(bytes.len(), len);
        assert_eq!(bytes.as_ptr().addr() % 4096, 0, "not page-aligned");
        assert!(bytes.iter().all(|&byte| byte == 0), "not zeroed");
        bytes.fill(0xff);
    };
    for len in [1, 1, 4097, 4097, LONG, LONG] {
        check_then_soil(&mut cx.world.buffer(len)?, len);
        let mut region = cx.world.region(len)?;
        assert_eq!((region.len(), region.local().len()), (len, len));
        region.exclusive(|bytes| check_then_soil(bytes, len))?;
        region.free()?;
    }
    Ok(())
}

fn may_be_empty(cx: &Context) -> Result<()> {
    let (mut region, mut buffer) = (cx.world.region::<u64>(0)?, cx.world.buffer::<u64>(0)?);
    assert!(region.is_empty() && region.local().is_empty() && buffer.is_empty());
    cx.world.put(region.at(cx.next), &buffer)?;
    cx.world.get(region.at(cx.next), &mut buffer)?;
    assert_eq!(region.exclusive(|words| words.len())?, 0);
    region.free()
}

/// Offsets and lengths are in elements, here of a size that is no power of two.
fn count_in_elements(cx: &Context) -> Result<()> {
    let world = cx.world;
    let element = |rank: usize, index: u16| [rank as u16 + 1, index, !index];
    let region = world.region::<[u16; 3]>(10)?;
    let middle = region.at(cx.next).slice(2..9).slice(3..=4);
    world.put(middle, &[element(cx.me, 5), element(cx.me, 6)])?;
    world.barrier()?;
    for index in 0..10 {
        let written = matches!(index, 5 | 6).then(|| element(cx.previous, index));
        assert_eq!(region.local().load(index.into()), written.unwrap_or_default());
    }
    let mut fetched = [[9; 3]; 3];
    world.get_shared(middle.slice(1..), Shared::from_mut(&mut fetched).slice(1..2))?;
    assert_eq!(fetched, [[9; 3], element(cx.me, 6), [9; 3]]);
    region.free()
}

/// Regions are freed out of order, and new ones take the place of the old.
fn survive_their_neighbours(cx: &Context) -> Result<()> {
    let mut live = Vec::new();
    for round in 0..cx.by_effort(6, 12, 60) {
        let (pattern, len) = (cx.fresh_pattern(), 1 + round * 1500);
        let region = cx.world.region(len)?;
        cx.world.put(region.at(cx.next), &pattern.of(cx.me).bytes(len))?;
        live.push((region, pattern));
        if round % 3 == 2 {
            live.remove(live.len() / 2).0.free()?;
        }
    }
    cx.world.barrier()?;
    for (region, pattern) in live {
        pattern.of(cx.previous).check(&contents(region.local()), "an older region");
        region.free()?;
    }
    Ok(())
}

/// Dropping is not collective, so peers may go on using the dropped part.
fn outlive_a_drop(cx: &Context) -> Result<()> {
    let (world, pattern) = (cx.world, cx.fresh_pattern().of(cx.me));
    let kept = Some(world.region::<u8>(5000 * cx.size)?).filter(|_| cx.me != 0);
    let bystander = world.region::<u8>(5000 * cx.size)?;
    if let Some(region) = &kept {
        let (mine, mut back) = (region.at(0).slice(5000 * cx.me..), [0; 5000]);
        world.put(mine, &pattern.bytes(5000))?;
        world.get(mine, &mut back)?;
        pattern.check(&back, "a dropped region");
    }
    world.barrier()?;
    assert!(contents(bystander.local()).iter().all(|&byte| byte == 0));
    bystander.free()
}

/// Needs no barrier of its own: earlier puts are in, and later gets see what it wrote.
fn exclusive_comes_between_puts(cx: &Context) -> Result<()> {
    let mut region = cx.world.region(20_000)?;
    let mut fetched = vec![0; region.len()];
    for _ in 0..cx.by_effort(3, 10, 200) {
        let (put, written) = (cx.fresh_pattern(), cx.fresh_pattern());
        cx.world.put(region.at(cx.next), &put.of(cx.me).bytes(region.len()))?;
        region.exclusive(|bytes| {
            put.of(cx.previous).check(bytes, "a put before exclusive");
            written.of(cx.me).fill(bytes);
        })?;
        cx.world.get(region.at(cx.next), &mut fetched)?;
        written.of(cx.next).check(&fetched, "a get after exclusive");
    }
    region.free()
}

/// An MPI library registers memory from about here, and copies what is shorter.
const REGISTERED: usize = (1 << 20) + 3;

/// New memory often gets the address of the old: no mapping or registration of that may linger.
fn buffers_are_replaced(cx: &Context) -> Result<()> {
    let exchange = |source: &mut [u8], target: &mut [u8]| {
        let pattern = cx.fresh_pattern();
        pattern.of(cx.me).fill(source);
        cx.world.scope(|scope| {
            scope.send(cx.next, 0, source);
            cx.world.recv(cx.previous, 0, target)
        })?;
        pattern.of(cx.previous).check(target, "new memory");
        Ok::<_, spmd::Error>(())
    };
    let rounds = 0..cx.by_effort(3, 4, 30);
    // One kind at a time: giving the other's memory back would clear what is known of the address.
    rounds
        .clone()
        .try_for_each(|_| exchange(&mut cx.world.buffer(REGISTERED)?, &mut cx.world.buffer(REGISTERED)?))?;
    for _ in rounds.clone().filter(|_| cx.options.heap) {
        exchange(&mut vec![0; REGISTERED], &mut vec![0; REGISTERED])?;
        // This takes the place of all freed blocks.
        drop(std::hint::black_box(Vec::<u8>::with_capacity(128 << 20)));
    }
    let map = || memmap2::MmapMut::map_anon(REGISTERED).unwrap();
    rounds.into_iter().try_for_each(|_| exchange(&mut map(), &mut map()))
}

/// The same for regions, which are freed and dropped in turn.
fn are_replaced(cx: &Context) -> Result<()> {
    let mut bytes = vec![0; REGISTERED];
    for round in 0..cx.by_effort(4, 4, 30) {
        let (pattern, region) = (cx.fresh_pattern(), cx.world.region(REGISTERED)?);
        pattern.of(cx.me).fill(&mut bytes);
        cx.world.put(region.at(cx.next), &bytes)?;
        cx.world.barrier()?;
        region.local().read(&mut bytes);
        pattern.of(cx.previous).check(&bytes, "a put into a new region");
        cx.world.get(region.at(cx.next), &mut bytes)?;
        pattern.of(cx.me).check(&bytes, "a get from a new region");
        if round % 2 == 0 {
            region.free()?;
        }
    }
    Ok(())
}

/// The ranks drop two regions in different orders, and a barrier comes between.
fn are_freed_once_all_have_dropped_them(cx: &Context) -> Result<()> {
    let mut regions = [Some(cx.world.region::<u8>(5000)?), Some(cx.world.region(5000)?)];
    let start_of =
        |region: &mut Option<spmd::Region<u8>>| region.as_mut().unwrap().exclusive(|it| it.as_ptr());
    let starts = [start_of(&mut regions[0])?, start_of(&mut regions[1])?];
    regions[cx.me % 2] = None;
    (0..2).try_for_each(|_| cx.world.barrier())?;
    assert_eq!(starts.map(is_mapped), [cx.size > 1, true]);
    regions[0] = None;
    cx.world.barrier()?;
    assert_eq!(starts.map(is_mapped), [false, true]);
    regions[1] = None;
    // This makes nothing that could take its place.
    assert!(cx.world.region::<u8>(1 << 50).is_err());
    assert_eq!(starts.map(is_mapped), [false, false]);
    Ok(())
}
