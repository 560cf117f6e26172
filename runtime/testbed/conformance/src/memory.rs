//! The kinds of memory that a transfer can start from or land in.

use std::ops::{Deref, DerefMut};

use spmd::{Buffer, Result, Shared, World};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    Heap,
    Buffer,
    Region,
}

impl Memory {
    pub const ALL: [Self; 3] = [Self::Heap, Self::Buffer, Self::Region];
    pub const PRIVATE: [Self; 2] = [Self::Heap, Self::Buffer];
}

/// Zeroed memory of one rank alone.
pub enum Private<'w> {
    Heap(Vec<u8>),
    Buffer(Buffer<'w, u8>),
}

impl<'w> Private<'w> {
    pub fn new(world: &'w World, memory: Memory, len: usize) -> Result<Self> {
        match memory {
            Memory::Heap => Ok(Self::Heap(vec![0; len])),
            Memory::Buffer => world.buffer(len).map(Self::Buffer),
            Memory::Region => panic!("a region is not private"),
        }
    }
}

impl Deref for Private<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Buffer(bytes) => bytes,
        }
    }
}

impl DerefMut for Private<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::Buffer(bytes) => bytes,
        }
    }
}

/// Lends `body` two slices of `len` bytes. Collective, since a region is a slice only within
/// `exclusive`.
pub fn with_slices(
    world: &World,
    memories: (Memory, Memory),
    len: usize,
    body: impl FnOnce(&mut [u8], &mut [u8]) -> Result<()>,
) -> Result<()> {
    let private = |memory| Private::new(world, memory, len);
    match memories {
        (Memory::Region, Memory::Region) => with_region(world, 2 * len, |both| {
            let (first, second) = both.split_at_mut(len);
            body(first, second)
        }),
        (Memory::Region, second) => with_region(world, len, |it| body(it, &mut private(second)?)),
        (first, Memory::Region) => with_region(world, len, |it| body(&mut private(first)?, it)),
        (first, second) => body(&mut private(first)?, &mut private(second)?),
    }
}

fn with_region(world: &World, len: usize, body: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
    let mut region = world.region(len)?;
    region.exclusive(body)??;
    region.free()
}

pub fn contents(view: Shared<'_, u8>) -> Vec<u8> {
    let mut bytes = vec![0; view.len()];
    view.read(&mut bytes);
    bytes
}

/// Whether the address lies in the runtime's shared memory.
pub fn is_mapped<T>(address: *const T) -> bool {
    // Neighbouring mappings may have merged into one line.
    let holds_address = |line: &str| {
        let mut ends = line.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).unwrap());
        (ends.next().unwrap()..ends.next().unwrap()).contains(&address.addr())
    };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("memfd:spmd")).any(holds_address)
}
