//! Everything about a collective that the ranks must agree on.

use std::fmt;

use bytemuck::{Contiguous, Pod, Zeroable};

use super::Reduction;
use crate::relay::Topology;

#[derive(Clone, Copy, Contiguous)]
#[repr(u32)]
pub enum CallKind {
    Barrier,
    Region,
    Free,
    EnterExclusive,
    LeaveExclusive,
    Broadcast,
    Allreduce,
    Gather,
    Allgather,
    End,
}

/// Small enough to travel in one cache line. `Display` shows what the fields mean for each kind.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Call {
    pub sequence: u64,
    kind: u32,
    variant: u32,
    subject: u64,
    bytes: u64,
    chunk: u64,
}

impl Call {
    pub fn new(kind: CallKind, subject: u64, bytes: usize) -> Self {
        Self { kind: kind as u32, subject, bytes: bytes as u64, ..Self::zeroed() }
    }

    pub fn with(self, variant: u8, chunk: u64) -> Self {
        Self { variant: variant.into(), chunk, ..self }
    }

    pub fn after(self, previous: Self) -> Self {
        Self { sequence: previous.sequence + 1, ..self }
    }

    /// The same on every rank, whatever compiled it.
    pub fn digest(&self) -> u64 {
        let mix =
            |digest: u64, &word: &u64| (digest ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
        bytemuck::cast::<_, [u64; 5]>(*self).iter().fold(0, mix)
    }

    fn kind(&self) -> CallKind {
        CallKind::from_integer(self.kind).expect("all ranks run one build")
    }

    pub fn name(&self) -> &'static str {
        match self.kind() {
            CallKind::Barrier => "barrier",
            CallKind::Region => "region",
            CallKind::Free => "free",
            CallKind::EnterExclusive => "the start of exclusive",
            CallKind::LeaveExclusive => "the end of exclusive",
            CallKind::Broadcast => "broadcast",
            CallKind::Allreduce => "allreduce",
            CallKind::Gather => "gather",
            CallKind::Allgather => "allgather",
            CallKind::End => "the end of the program",
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { variant, subject, bytes, chunk, .. } = *self;
        let details = match self.kind() {
            CallKind::Barrier | CallKind::End => return f.write_str(self.name()),
            CallKind::Region => format!("elements of {subject}"),
            CallKind::Free | CallKind::EnterExclusive | CallKind::LeaveExclusive => {
                format!("region {subject}")
            }
            CallKind::Broadcast => {
                format!("root {subject}, {}, chunk {chunk}", Topology::ALL[variant as usize])
            }
            CallKind::Allreduce => {
                let number = String::from_utf8_lossy(&subject.to_le_bytes()).replace('\0', "");
                format!("{:?} of {number}", Reduction::ALL[variant as usize])
            }
            CallKind::Gather => format!("root {subject}"),
            CallKind::Allgather => "from each rank".into(),
        };
        write!(f, "{} ({bytes} bytes, {details})", self.name())
    }
}
