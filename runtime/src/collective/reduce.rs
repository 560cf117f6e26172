//! Combining the ranks' values.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::Collective;
use super::{Call, CallKind};

/// Long arrays go in pieces of this many bytes, which bounds the scratch memory.
const PIECE: usize = 128 << 10;

/// How [`World::allreduce`](crate::World::allreduce) combines values. Integers wrap. A NaN on any
/// rank gives the type's own `NAN`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
}

impl Reduction {
    pub(super) const ALL: [Self; 4] = [Self::Sum, Self::Product, Self::Min, Self::Max];
}

/// The integer and floating-point types. It can't be implemented outside this crate.
pub trait Number: Pod + sealed::Arithmetic {}

mod sealed {
    pub trait Arithmetic: PartialOrd {
        /// The type's name in at most eight bytes, for ranks to compare.
        const NAME: &str;
        fn plus(self, other: Self) -> Self;
        fn times(self, other: Self) -> Self;
        /// Which NaN an operation yields depends on the CPU and on the compiler's order of operands.
        fn canonical(self) -> Self;
    }
}

macro_rules! numbers {
    ($plus:path, $times:path, $canonical:expr; $($number:ty)*) => {$(
        impl Number for $number {}
        impl sealed::Arithmetic for $number {
            const NAME: &str = stringify!($number);
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
            fn canonical(self) -> Self {
                ($canonical)(self)
            }
        }
    )*};
}

numbers!(Self::wrapping_add, Self::wrapping_mul, std::convert::identity; u8 u16 u32 u64 usize i8 i16 i32 i64 isize);
numbers!(std::ops::Add::add, std::ops::Mul::mul, |x: Self| if x.is_nan() { Self::NAN } else { x }; f32 f64);

/// Both partners put the lower rank's value first, so that they get the same bits.
fn combine<T: Number>(reduction: Reduction, mine: &mut [T], theirs: &[T], mine_first: bool) {
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    for (mine, &theirs) in mine.iter_mut().zip(theirs) {
        let (first, second) = if mine_first { (*mine, theirs) } else { (theirs, *mine) };
        *mine = match reduction {
            Reduction::Sum => first.plus(second),
            Reduction::Product => first.times(second),
            Reduction::Min if first <= second || is_nan(first) => first,
            Reduction::Max if first >= second || is_nan(first) => first,
            Reduction::Min | Reduction::Max => second,
        }
        .canonical();
    }
}

impl Collective<'_> {
    pub fn allreduce<T: Number>(&mut self, reduction: Reduction, data: &mut [T]) {
        let mut name = [0; 8];
        name[..T::NAME.len()].copy_from_slice(T::NAME.as_bytes());
        let call = Call::new(CallKind::Allreduce, u64::from_le_bytes(name), size_of_val(data));
        self.run(call.with(reduction as u8, 0), |this| {
            let mut scratch = vec![T::zeroed(); data.len().min(PIECE / size_of::<T>())];
            for piece in data.chunks_mut(PIECE / size_of::<T>()) {
                let scratch = &mut scratch[..piece.len()];
                this.reduce_piece(reduction, piece, scratch);
            }
        });
    }

    /// Recursive doubling. Each rank beyond the largest power of two has one below stand in for it.
    fn reduce_piece<T: Number>(&mut self, reduction: Reduction, mine: &mut [T], theirs: &mut [T]) {
        let (me, size) = (self.team.rank(), self.team.size());
        let cube = 1 << size.ilog2();
        if me >= cube {
            self.exchange(Some((me - cube, cast_slice(mine))), None);
            return self.exchange(None, Some((me - cube, cast_slice_mut(mine))));
        }
        let client = Some(me + cube).filter(|&rank| rank < size);
        if let Some(client) = client {
            self.exchange(None, Some((client, cast_slice_mut(theirs))));
            combine(reduction, mine, theirs, true);
        }
        for partner in (0..size.ilog2()).map(|dimension| me ^ 1 << dimension) {
            self.exchange(Some((partner, cast_slice(mine))), Some((partner, cast_slice_mut(theirs))));
            combine(reduction, mine, theirs, me < partner);
        }
        self.exchange(client.map(|client| (client, cast_slice(mine))), None);
    }
}
