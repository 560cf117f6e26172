//! Combining the ranks' values.
//!
//! Every algorithm here pairs the operands in the same way, and so gives the same bits: the ranks
//! take the seats of a cube, two to a seat where need be, and the seats meet along each dimension
//! in turn, from the lowest.

use bytemuck::Pod;

use super::execute::{Combiner, Executor, Refused};
use super::number::{in_order, kernel};
use super::select::{Algorithm, Grouping, Kind, NETWORK_SEGMENT, SEGMENT, Shape, select};
use super::steps::{Group, Merge, Steps, doublings, even, segments, whole_elements};
use super::{Call, CallKind, Collective, Membership, Number, Reduction, broadcast, gather};
use crate::memory::Span;

/// Bounds the scratch memory of a large job.
const LONGEST_SEGMENT: usize = 8 << 20;

#[derive(Clone, Copy)]
pub struct Operands {
    /// In bytes.
    pub element: usize,
    pub grouping: Grouping,
}

impl Operands {
    #[inline(always)]
    pub fn of<T: Number>() -> Self {
        Self {
            element: size_of::<T>(),
            grouping: if T::IS_INTEGER { Grouping::Free } else { Grouping::Fixed },
        }
    }

    #[inline(always)]
    fn segment(self, shape: Shape) -> usize {
        // Where the partner is not running, a half that overflows the ring costs turns on a CPU.
        let ranks = if shape.oversubscribed { 2 } else { shape.ranks };
        let each = if shape.shares_memory { SEGMENT } else { NETWORK_SEGMENT };
        whole_elements((ranks * each).min(LONGEST_SEGMENT), self.element)
    }
}

#[derive(Clone, Copy)]
struct Cube<'a> {
    group: Group<'a>,
    operands: Operands,
    seats: usize,
    /// The only rank that needs the result, if there is such a one.
    root: Option<usize>,
}

/// A rank's partial result. It starts in memory that a reduce may only read, if it has a spare.
struct Partial {
    held: Span,
    spare: Option<Span>,
}

impl Partial {
    #[inline(always)]
    fn writable(&mut self, steps: &mut impl Steps) -> Span {
        if let Some(spare) = self.spare.take().map(|spare| spare.part(0, self.held.len)) {
            steps.copy(std::mem::replace(&mut self.held, spare), spare);
        }
        self.held
    }
}

impl<'a> Cube<'a> {
    #[inline(always)]
    fn new(group: Group<'a>, operands: Operands, root: Option<usize>) -> Self {
        Self { group, operands, seats: 1 << group.size().ilog2(), root }
    }

    #[inline(always)]
    fn seat_of(&self, place: usize) -> usize {
        let shared = self.group.size() - self.seats;
        if place < 2 * shared { place / 2 } else { place - shared }
    }

    /// The places that have a seat, the lower first.
    #[inline(always)]
    fn occupants(&self, seat: usize) -> (usize, Option<usize>) {
        let shared = self.group.size() - self.seats;
        if seat < shared { (2 * seat, Some(2 * seat + 1)) } else { (seat + shared, None) }
    }

    /// The place that acts for a seat.
    #[inline(always)]
    fn holder(&self, seat: usize) -> usize {
        self.root.filter(|&root| self.seat_of(root) == seat).unwrap_or(self.occupants(seat).0)
    }

    #[inline(always)]
    fn reduce(&self, steps: &mut impl Steps, partial: &mut Partial) {
        let Group { me, members, shape } = self.group;
        let grouping = self.operands.grouping;
        let kind = if self.root.is_some() { Kind::Reduce(grouping) } else { Kind::Allreduce(grouping) };
        let algorithm = select(kind, partial.held.len, shape);
        if algorithm == Algorithm::Direct {
            return self.gather_and_combine(steps, partial.held);
        }
        let seat = self.seat_of(me);
        let (lower, upper) = self.occupants(seat);
        let mate = upper.map(|upper| lower + upper - me);
        if let Some(holder) = mate.filter(|&mate| mate == self.holder(seat)) {
            steps.send(members[holder], partial.held);
            let result = if self.root.is_none() { partial.held } else { Span::EMPTY };
            return steps.receive(members[holder], result, Merge::Replace);
        }
        if let Some(mate) = mate {
            let into = partial.writable(steps);
            steps.receive(members[mate], into, Merge::in_order(mate, me));
        }
        if algorithm == Algorithm::Halving {
            let data = partial.writable(steps);
            self.halve_then_double(steps, seat, 1, data);
        } else {
            self.double(steps, seat, partial);
        }
        if let (Some(mate), None) = (mate, self.root) {
            steps.send(members[mate], partial.held);
        }
    }

    /// Whether `seat` gives up its data along this dimension, and whether it takes its partner's.
    #[inline(always)]
    fn gives_and_takes(&self, seat: usize, bit: usize) -> (bool, bool) {
        let takes = self.root.map(|root| (self.seat_of(root) ^ seat) & bit == 0);
        (takes != Some(true), takes != Some(false))
    }

    /// Recursive doubling, or the binomial tree that is left of it with a root: log n steps of all the data.
    #[inline(always)]
    fn double(&self, steps: &mut impl Steps, seat: usize, partial: &mut Partial) {
        for bit in doublings(self.seats) {
            let (partner, (gives, takes)) =
                (self.group.members[self.holder(seat ^ bit)], self.gives_and_takes(seat, bit));
            if !takes {
                return steps.send(partner, partial.held);
            }
            let data = partial.writable(steps);
            let given = if gives { data } else { Span::EMPTY };
            steps.exchange((partner, given), (partner, data), Merge::in_order(seat ^ bit, seat));
        }
    }

    /// Rabenseifner's: 2 log n steps, which together send less than twice the data. Tells whether
    /// this rank ends with the result for `data`.
    fn halve_then_double(&self, steps: &mut impl Steps, seat: usize, bit: usize, data: Span) -> bool {
        if bit == self.seats {
            return true;
        }
        let (element, partner) = (self.operands.element, self.group.members[self.holder(seat ^ bit)]);
        let middle = data.len / element / 2 * element;
        let (low, high) = (data.part(0, middle), data.after(middle));
        let (kept, other) = if seat & bit == 0 { (low, high) } else { (high, low) };
        steps.exchange((partner, other), (partner, kept), Merge::in_order(seat ^ bit, seat));
        if !self.halve_then_double(steps, seat, 2 * bit, kept) {
            return false;
        }
        let ((gives, takes), only_if) =
            (self.gives_and_takes(seat, bit), |is, span| if is { span } else { Span::EMPTY });
        steps.exchange((partner, only_if(gives, kept)), (partner, only_if(takes, other)), Merge::Replace);
        takes
    }

    /// One step, after which each rank does the work of the whole cube.
    fn gather_and_combine(&self, steps: &mut impl Steps, data: Span) {
        let all = even(steps.scratch(self.group.size() * data.len), data.len);
        gather::allgather_directly(steps, self.group, data, all);
        steps.settle();
        for (lower, upper) in (0..self.seats).map(|seat| self.occupants(seat)) {
            upper.into_iter().for_each(|upper| steps.merge(all.of(upper), all.of(lower), Merge::After));
        }
        let of_seat = |seat| all.of(self.occupants(seat).0);
        for bit in doublings(self.seats) {
            for seat in (0..self.seats).step_by(2 * bit) {
                steps.merge(of_seat(seat + bit), of_seat(seat), Merge::After);
            }
        }
        steps.copy(of_seat(0), data);
    }
}

#[inline(always)]
pub fn allreduce(steps: &mut impl Steps, team: &Membership, data: Span, operands: Operands) {
    let group = team.group();
    let by_host = select(Kind::Allreduce(operands.grouping), data.len, group.shape) == Algorithm::ByHost;
    for held in segments(data, operands.segment(group.shape)) {
        let mut partial = Partial { held, spare: None };
        match by_host {
            true => allreduce_by_host(steps, team, &mut partial, operands),
            false => Cube::new(group.flattened(), operands, None).reduce(steps, &mut partial),
        }
    }
}

fn allreduce_by_host(steps: &mut impl Steps, team: &Membership, partial: &mut Partial, operands: Operands) {
    reduce_among(steps, team.neighbours(), operands, Some(0), partial);
    if let Some(leaders) = team.leaders() {
        reduce_among(steps, leaders, operands, None, partial);
    }
    broadcast::from_leader(steps, team.neighbours(), partial.held);
}

#[inline(never)]
fn reduce_among(
    steps: &mut impl Steps,
    group: Group,
    operands: Operands,
    root: Option<usize>,
    partial: &mut Partial,
) {
    Cube::new(group, operands, root).reduce(steps, partial);
}

pub fn reduce(steps: &mut impl Steps, team: &Membership, root: usize, data: Span, operands: Operands) {
    let (group, segment) = (team.group(), operands.segment(team.group().shape));
    let by_host = select(Kind::Reduce(operands.grouping), data.len, group.shape) == Algorithm::ByHost;
    let spare = (group.me != root).then(|| steps.scratch(data.len.min(segment)));
    for held in segments(data, segment) {
        let mut partial = Partial { held, spare };
        if !by_host {
            Cube::new(group.flattened(), operands, Some(root)).reduce(steps, &mut partial);
            continue;
        }
        let host = team.hosts().index_of(root);
        let leader = team.hosts().ranks(host)[0];
        reduce_among(steps, team.neighbours(), operands, Some(0), &mut partial);
        if let Some(leaders) = team.leaders() {
            reduce_among(steps, leaders, operands, Some(host), &mut partial);
        }
        if group.me == leader && leader != root {
            steps.send(group.members[root], partial.held);
        } else if group.me == root && leader != root {
            steps.receive(group.members[leader], held, Merge::Replace);
        }
    }
}

/// Pairwise: n - 1 steps of one block. Short blocks take the log n steps of an allreduce.
pub fn reduce_scatter(steps: &mut impl Steps, team: &Membership, all: Span, mine: Span, operands: Operands) {
    let group = team.group();
    if select(Kind::ReduceScatter, mine.len, group.shape) == Algorithm::Doubling {
        let copy = steps.scratch(all.len);
        steps.copy(all, copy);
        allreduce(steps, team, copy, operands);
        return steps.copy(even(copy, mine.len).of(group.me), mine);
    }
    let blocks = even(all, mine.len);
    steps.copy(blocks.of(group.me), mine);
    for distance in 1..group.size() {
        let (to, from) = (group.ahead(distance), group.behind(distance));
        steps.exchange((group.members[to], blocks.of(to)), (group.members[from], mine), Merge::Before);
    }
}

impl Collective<'_> {
    /// [`Self::run`] for a collective that combines numbers, and with the same condition.
    #[inline(always)]
    pub(super) unsafe fn run_reducing<T: Number, R>(
        &mut self,
        call: Call,
        reduction: Reduction,
        algorithm: impl FnOnce(&mut Executor, Operands) -> R,
    ) -> R {
        let kernel = kernel::<T>(reduction);
        // SAFETY: a combiner is given what a kernel needs; the rest is the caller's promise.
        unsafe {
            let combiner = Combiner { element: size_of::<T>(), combine: &|new, old, _| kernel(new, old) };
            self.run(call.reducing::<T>(reduction), Some(combiner), |steps| {
                algorithm(steps, Operands::of::<T>())
            })
        }
    }

    #[inline]
    pub fn allreduce<T: Number>(&mut self, kind: CallKind, reduction: Reduction, data: &mut [T]) {
        let (team, data) = (self.team, Span::of_mut(data));
        // SAFETY: here and below, the slices are borrowed for the call.
        unsafe {
            self.run_reducing::<T, _>(Call::new(kind, 0, data.len), reduction, |steps, operands| {
                allreduce_now(steps, team, data, operands)
            })
        }
    }

    pub fn allreduce_with<T: Pod>(&mut self, data: &mut [T], operation: impl Fn(T, T) -> T) {
        let (team, data, element) = (self.team, Span::of_mut(data), size_of::<T>().max(1));
        let call = Call::new(CallKind::AllreduceWith, 0, data.len).of_elements::<T>();
        // SAFETY: as above.
        unsafe {
            let combiner =
                Combiner { element, combine: &|new, old, merge| in_order(new, old, merge, &operation) };
            let operands = Operands { element, grouping: Grouping::InRankOrder };
            self.run(call, Some(combiner), |steps| allreduce_now(steps, team, data, operands))
        }
    }

    pub fn reduce<T: Number>(&mut self, root: usize, reduction: Reduction, data: &mut [T]) {
        let (team, data) = (self.team, Span::of_mut(data));
        // SAFETY: as above.
        unsafe {
            self.run_reducing::<T, _>(
                Call::new(CallKind::Reduce, root, data.len),
                reduction,
                |steps, operands| reduce(steps, team, root, data, operands),
            )
        }
    }

    /// Without `all` this rank refuses.
    pub fn reduce_scatter<T: Number>(
        &mut self,
        reduction: Reduction,
        all: Option<&[T]>,
        mine: &mut [T],
    ) -> Result<(), Refused> {
        let (team, mine) = (self.team, Span::of_mut(mine));
        // SAFETY: as above.
        unsafe {
            self.run_reducing::<T, _>(
                Call::new(CallKind::ReduceScatter, 0, mine.len),
                reduction,
                |steps, operands| {
                    let all = steps.given(all.map(Span::of), team.size() * mine.len);
                    reduce_scatter(steps, team, all, mine, operands);
                    steps.outcome()
                },
            )
        }
    }
}

/// Compiled once, and not for each type.
pub fn allreduce_now(steps: &mut Executor, team: &Membership, data: Span, operands: Operands) {
    allreduce(steps, team, data, operands);
}
