//! A tree below place 0, in which a place's parent is that number without its lowest digit.
//!
//! The radix is a power of two.

use smallvec::SmallVec;

use super::Edges;

/// The radix for short data within a host: a step costs a parent far less than a further level costs all.
pub const SHALLOW: usize = 8;

/// The value of the lowest digit's position. The place is not 0.
fn span(place: usize, radix: usize) -> usize {
    1 << (place.trailing_zeros() / radix.ilog2() * radix.ilog2())
}

pub fn parent(place: usize, radix: usize) -> Option<usize> {
    (place > 0).then(|| place & !(span(place, radix) * radix - 1))
}

pub fn end_of_subtree(size: usize, place: usize, radix: usize) -> usize {
    if place == 0 { size } else { size.min(place + span(place, radix)) }
}

pub fn children(size: usize, place: usize, radix: usize) -> impl Iterator<Item = usize> {
    let end = end_of_subtree(size, place, radix);
    let after = move |&child: &usize| Some(child + span(child, radix));
    std::iter::successors(Some(place + 1), after).take_while(move |&child| child < end)
}

/// The child with the most below it comes first.
pub fn edges(size: usize, place: usize, radix: usize) -> Edges {
    let mut children: SmallVec<_> = children(size, place, radix).collect();
    children.reverse();
    Edges { parent: parent(place, radix), children }
}
