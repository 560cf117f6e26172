//! Everything about a collective that the ranks must agree on.

use bytemuck::Contiguous;

use super::{Number, Reduction};
use crate::protocol::{CallWords, with_fixed_width};
use crate::schedule::Topology;

macro_rules! kinds {
    ($($kind:ident: $name:literal,)*) => {
        #[derive(Clone, Copy, Contiguous, PartialEq)]
        #[repr(u8)]
        pub enum CallKind {
            $($kind,)*
        }

        impl CallKind {
            #[inline]
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

kinds! {
    Barrier: "barrier",
    ScopeBarrier: "a scope's barrier",
    End: "the end of the program",
    EndOfTeam: "the end of the team",
    Split: "split",
    ExactSum: "exact_sum",
    Region: "region",
    Free: "free",
    FreeDropped: "the freeing of dropped regions",
    EnterExclusive: "the start of exclusive",
    LeaveExclusive: "the end of exclusive",
    Broadcast: "broadcast",
    Allreduce: "allreduce",
    ScopeAllreduce: "a scope's allreduce",
    AllreduceWith: "allreduce_with",
    Reduce: "reduce",
    ReduceScatter: "reduce_scatter",
    Scan: "scan",
    Exscan: "exscan",
    Gather: "gather",
    Scatter: "scatter",
    Allgather: "allgather",
    Alltoall: "alltoall",
    Broadcastv: "broadcastv",
    Scatterv: "scatterv",
    Gatherv: "gatherv",
    Allgatherv: "allgatherv",
    Alltoallv: "alltoallv",
    Exchange: "exchange",
}

/// The variant of a call whose arguments this rank has refused.
const REFUSED: u8 = u8::MAX;

/// [`Call::describe`] shows what the fields mean for each kind.
#[derive(Clone, Copy)]
pub struct Call {
    pub kind: CallKind,
    variant: u8,
    /// Of 48 bits.
    subject: u64,
    pub bytes: usize,
    detail: u64,
}

impl Call {
    pub fn new(kind: CallKind, subject: usize, bytes: usize) -> Self {
        Self { kind, variant: 0, subject: subject as u64, bytes, detail: 0 }
    }

    pub fn refused(kind: CallKind) -> Self {
        Self::new(kind, 0, 0).with(REFUSED, 0)
    }

    pub fn with(self, variant: u8, detail: usize) -> Self {
        Self { variant, detail: detail as u64, ..self }
    }

    #[inline]
    pub fn of_elements<T>(self) -> Self {
        self.with(0, size_of::<T>())
    }

    /// For counts that travel as bytes, which elements without a size have none of.
    #[inline]
    pub fn counting<T>(self) -> Self {
        self.with(0, (size_of::<T>() == 0).into())
    }

    /// Bytes match any type when they are moved, but not when they are combined.
    #[inline]
    pub fn reducing<T: Number>(self, reduction: Reduction) -> Self {
        let (mut name, number) = ([0; 8], with_fixed_width(T::NAME));
        name[..number.len()].copy_from_slice(number.as_bytes());
        Self { variant: reduction as u8, detail: u64::from_le_bytes(name), ..self }
    }

    #[inline]
    pub fn words(self) -> CallWords {
        [self.subject << 16 | u64::from(self.variant) << 8 | self.kind as u64, self.bytes as u64, self.detail]
    }

    /// Whether no rank can leave it before all have entered.
    #[inline]
    pub fn synchronises(self) -> bool {
        use CallKind::*;
        match self.kind {
            _ if self.variant == REFUSED => false,
            Allreduce | AllreduceWith | ReduceScatter | Allgather | Alltoall => self.bytes > 0,
            Barrier | End | Split | ExactSum | Allgatherv | Alltoallv | Exchange => true,
            Region | Free | FreeDropped | EnterExclusive | LeaveExclusive => true,
            _ => false,
        }
    }

    pub fn describe([first, bytes, detail]: CallWords) -> String {
        use CallKind::*;
        let kind = CallKind::from_integer(first as u8).expect("all ranks run one build");
        let (variant, subject, name) = (usize::from((first >> 8) as u8), first >> 16, kind.name());
        let number = String::from_utf8_lossy(&detail.to_le_bytes()).replace('\0', "");
        let reduction = || format!("{:?} of {number}", Reduction::ALL[variant]);
        let empty = if detail == 0 { "" } else { " of elements without a size" };
        let details = match kind {
            _ if variant == REFUSED.into() => return format!("{name} (refused)"),
            Barrier | ScopeBarrier | End | EndOfTeam | FreeDropped | Split | ExactSum => return name.into(),
            Broadcastv | Scatterv | Gatherv => return format!("{name} (root {subject}){empty}"),
            Allgatherv | Alltoallv => return format!("{name}{empty}"),
            Exchange => return format!("{name} (elements of {detail})"),
            Region => "on each rank".into(),
            AllreduceWith => format!("elements of {detail}"),
            Free | EnterExclusive | LeaveExclusive => format!("region {subject}"),
            Broadcast => format!("root {subject}, {}, chunk {detail}", Topology::ALL[variant]),
            Allreduce | ScopeAllreduce | ReduceScatter | Scan | Exscan => reduction(),
            Reduce => format!("root {subject}, {}", reduction()),
            Gather | Scatter => format!("root {subject}"),
            Allgather => "from each rank".into(),
            Alltoall => "to each rank".into(),
        };
        format!("{name} ({bytes} bytes, {details})")
    }
}
