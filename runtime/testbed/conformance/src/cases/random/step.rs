//! The steps of the random program, and the data that each stands for.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::DerefMut;

use fastrand::Rng;
use spmd::{Pod, Result, Zeroable, cast_slice, cast_slice_mut};

use super::mistake::Kind;
use crate::context::Context;
use crate::pattern::{Pattern, first_difference};
use crate::sizes;
use crate::teams::Ranks;

/// The whole job, and three places for teams.
pub const TEAMS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Even {
    Broadcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Uneven {
    Broadcast,
    Scatter,
    Gather,
    Allgather,
    Alltoall,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Reducing {
    Allreduce,
    InScope,
    Reduce,
    ReduceScatter,
    Scan,
    Exscan,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Call {
    Barrier,
    ScopedBarrier,
    Split {
        into: usize,
        colours: u64,
    },
    HostTeam {
        into: usize,
    },
    Even(Even),
    Uneven(Uneven),
    Reduction(Reducing),
    AllreduceWith,
    ExactSum,
    Exchange,
    Sendrecv,
    RecvVec,
    Publish,
    Region,
    /// Puts, gets and messages between all ranks, in one scope.
    Traffic,
}

impl Call {
    pub fn needs_the_world(self) -> bool {
        use Call::*;
        matches!(self, Publish | Region | Traffic)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Particle {
    cell: u32,
    charge: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Element {
    U8,
    I16,
    U32,
    F32,
    I64,
    F64,
    /// Three bytes, so that elements straddle packets.
    Triple,
    Particle,
}

impl Element {
    const ALL: [Self; 8] =
        [Self::U8, Self::I16, Self::U32, Self::F32, Self::I64, Self::F64, Self::Triple, Self::Particle];
    const NUMBERS: usize = 6;

    pub fn size(self) -> usize {
        [1, 2, 4, 4, 8, 8, 3, 8][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Step {
    pub seed: u64,
    pub number: usize,
    pub call: Call,
    /// An index of the program's teams.
    pub team: usize,
    pub element: Element,
    /// In elements: of the data, or of a block, or of the longest block.
    pub len: usize,
    /// It is taken modulo the team's size.
    pub root: usize,
    /// The rank of the job that takes the elements as bytes.
    pub takes_bytes: Option<usize>,
    /// This rank gives an argument that the call must refuse.
    pub is_refused: bool,
    /// What this rank gets wrong in its send.
    pub bad_send: Option<Kind>,
}

/// Each lap has every call once, in an order of its own.
pub fn draw(cx: &Context) -> Vec<Step> {
    let (mut rng, mut calls) = (Rng::with_seed(cx.options.seed), Vec::new());
    let split = |rng: &mut Rng, into| Call::Split { into, colours: rng.u64(1..=2) };
    (1..TEAMS).for_each(|into| calls.push(split(&mut rng, into)));
    for lap in 0..cx.by_effort(6, 24, 150) {
        use {Even as E, Reducing as R, Uneven as U};
        let (first, into) = (calls.len(), rng.usize(1..TEAMS));
        calls.push(if lap % 4 == 3 { Call::HostTeam { into } } else { split(&mut rng, into) });
        calls.extend([E::Broadcast, E::Gather, E::Scatter, E::Allgather, E::Alltoall].map(Call::Even));
        calls.extend([U::Broadcast, U::Scatter, U::Gather, U::Allgather, U::Alltoall].map(Call::Uneven));
        calls.extend(
            [R::Allreduce, R::InScope, R::Reduce, R::ReduceScatter, R::Scan, R::Exscan].map(Call::Reduction),
        );
        calls.extend([
            Call::Barrier,
            Call::ScopedBarrier,
            Call::AllreduceWith,
            Call::ExactSum,
            Call::Exchange,
        ]);
        calls.extend([Call::Sendrecv, Call::RecvVec, Call::Publish]);
        calls.push(if lap % 2 == 0 { Call::Traffic } else { Call::Region });
        rng.shuffle(&mut calls[first..]);
    }
    let edges = sizes::edges();
    let step = |(number, call): (usize, Call)| {
        let is_reduction = matches!(call, Call::Reduction(_));
        let element =
            Element::ALL[rng.usize(..if is_reduction { Element::NUMBERS } else { Element::ALL.len() })];
        let may_take_bytes = !is_reduction && call != Call::Exchange;
        Step {
            seed: cx.options.seed,
            number,
            call,
            team: if call.needs_the_world() || rng.u8(..3) == 0 { 0 } else { rng.usize(1..TEAMS) },
            element,
            len: draw_bytes(cx, &mut rng, &edges, is_reduction).div_ceil(element.size()),
            root: rng.usize(..1 << 20),
            takes_bytes: Some(rng.usize(..4 * cx.size)).filter(|&rank| may_take_bytes && rank < cx.size),
            is_refused: false,
            bad_send: None,
        }
    };
    calls.into_iter().enumerate().map(step).collect()
}

/// Half of the lengths lie either side of where a collective changes its algorithm.
fn draw_bytes(cx: &Context, rng: &mut Rng, edges: &[usize], is_reduction: bool) -> usize {
    // More than one segment of a reduction, which also makes a scan a chain.
    let longest = if is_reduction { cx.size.min(5) * (128 << 10) + 4099 } else { sizes::LONG };
    let changes = [0, 8, 1024, 1025, 8192, 8193, 16_384, 16_385, 70_001, longest];
    let edges = &edges[..edges.partition_point(|&bytes| bytes <= cx.by_effort(2049, 32_769, longest))];
    let lengths = if rng.bool() { edges } else { cx.by_effort(&[0, 24, 8193][..], &changes, &changes) };
    lengths[rng.usize(..lengths.len())]
}

impl Step {
    pub fn bytes(&self) -> usize {
        self.len * self.element.size()
    }

    /// Differs with every argument that the ranks must agree on.
    pub fn pattern(&self) -> Pattern {
        let mut hasher = DefaultHasher::new();
        Self { is_refused: false, bad_send: None, ..*self }.hash(&mut hasher);
        Pattern::new(hasher.finish())
    }

    /// The root, and the one that this rank names.
    pub fn roots(&self, ranks: &Ranks) -> (usize, usize) {
        let root = self.root % ranks.size;
        (root, if self.is_refused { ranks.size } else { root })
    }

    /// A copy in the heap or in a `Buffer`. Ranks choose differently.
    pub fn place<'w, T: Pod>(
        &self,
        ranks: &Ranks<'_, 'w>,
        bytes: &[u8],
    ) -> Result<Box<dyn DerefMut<Target = [T]> + 'w>> {
        let len = bytes.len() / size_of::<T>();
        let mut memory: Box<dyn DerefMut<Target = [T]>> = match ranks.pattern.word(ranks.me + len) % 3 {
            0 => Box::new(ranks.cx.world.buffer(len)?),
            _ => Box::new(vec![T::zeroed(); len]),
        };
        cast_slice_mut(&mut memory).copy_from_slice(bytes);
        Ok(memory)
    }

    #[track_caller]
    pub fn check<T: Pod, U: Pod>(&self, found: &[T], expected: &[U]) {
        let (found, expected) = (cast_slice::<T, u8>(found), cast_slice::<U, u8>(expected));
        assert!(
            found.len() == expected.len(),
            "wrong data: {} bytes, not {}, in {self:?}",
            found.len(),
            expected.len()
        );
        if let Some(at) = first_difference(found, expected) {
            panic!("wrong data: byte {at} is {:#04x}, not {:#04x}, in {self:?}", found[at], expected[at]);
        }
    }
}
