//! One rank's part in one broadcast: take each chunk from the parent and pass it to the children.

use super::{Edges, Steps};
use crate::memory::Span;

/// Chunks in flight from a parent. They live in the message itself and cost only a descriptor.
pub const WINDOW: usize = 8;
/// A relay's steps are told for so many chunks at a time, which bounds the operations in flight.
const CHUNKS_PER_LEG: usize = 8 * WINDOW;

/// The parts of a message that are relayed one after another.
pub fn legs(data: Span, chunk: usize) -> impl Iterator<Item = Span> {
    data.pieces(chunk.saturating_mul(CHUNKS_PER_LEG))
}

/// `stage` is shared memory for a window of chunks. Each is copied there once, and the children fetch it.
pub fn relay<'a>(
    steps: &mut impl Steps<'a>,
    edges: &Edges,
    leg: Span<'a>,
    chunk: usize,
    stage: Option<Span<'a>>,
) {
    let mut unexpected =
        edges.parent.into_iter().flat_map(|parent| leg.pieces(chunk).map(move |piece| (parent, piece)));
    unexpected.by_ref().take(WINDOW - 1).for_each(|(parent, piece)| steps.expect(parent, piece));
    for (index, mut piece) in leg.pieces(chunk).enumerate() {
        if let Some((parent, later)) = unexpected.next() {
            steps.expect(parent, later);
        }
        if edges.parent.is_some() {
            steps.await_expected();
        }
        if let Some(stage) = stage {
            if index % WINDOW == 0 {
                steps.settle();
            }
            let slot = stage.part(index % WINDOW * chunk, piece.len());
            steps.copy(std::mem::replace(&mut piece, slot).source(), slot);
        }
        edges.children.iter().for_each(|&child| steps.post(child, piece.source()));
    }
    steps.settle();
}
