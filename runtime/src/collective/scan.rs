//! Combining the values of the ranks up to each one.

use super::group::{Group, doublings};
use super::select::{Algorithm, Kind, SEGMENT, select};
use super::{Call, CallKind, Collective, Number, Reduction};
use crate::memory::Span;
use crate::schedule::{Merge, Steps};

/// Sends to the rank `distance` ahead and receives from the one as far behind, where there are such.
fn shift<'a>(steps: &mut impl Steps<'a>, group: Group, distance: usize, data: Span<'a>, merge: Merge) {
    let side = |place: Option<usize>| {
        place
            .and_then(|place| group.members.get(place))
            .map_or((group.members[0], Span::EMPTY), |&peer| (peer, data))
    };
    let (to, sent) = side(Some(group.me + distance));
    steps.exchange((to, sent.source()), side(group.me.checked_sub(distance)), merge);
}

/// Hillis and Steele's log n steps of all the data, or a chain once there are segments enough to fill it.
pub fn scan<'a>(steps: &mut impl Steps<'a>, group: Group, data: Span<'a>) {
    let is_chain = select(Kind::Scan, data.len(), group.shape) == Algorithm::Linear;
    for segment in data.pieces(SEGMENT) {
        if !is_chain {
            doublings(group.size())
                .for_each(|distance| shift(steps, group, distance, segment, Merge::Before));
            continue;
        }
        if let Some(previous) = group.me.checked_sub(1) {
            steps.receive(group.members[previous], segment, Merge::Before);
        }
        if let Some(&next) = group.members.get(group.me + 1) {
            steps.send(next, segment.source());
        }
    }
}

/// Each rank takes over the previous one's values, and all but the first then scan.
pub fn exscan<'a>(steps: &mut impl Steps<'a>, group: Group, data: Span<'a>) {
    data.pieces(SEGMENT).for_each(|segment| shift(steps, group, 1, segment, Merge::Replace));
    if let Some(me) = group.me.checked_sub(1) {
        scan(steps, Group { me, members: &group.members[1..], ..group }, data);
    }
}

impl Collective<'_> {
    pub fn scan<T: Number>(&mut self, kind: CallKind, reduction: Reduction, data: &mut [T]) {
        let (group, span, is_exclusive) = (self.team.group(), Span::of_mut(data), kind == CallKind::Exscan);
        self.run_reducing::<T, _>(Call::new(kind, 0, span.len()), reduction, |steps, _| match is_exclusive {
            true => exscan(steps, group, span),
            false => scan(steps, group, span),
        });
        if is_exclusive && group.me == 0 {
            data.fill(reduction.identity());
        }
    }
}
