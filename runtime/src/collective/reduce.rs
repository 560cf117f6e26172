//! Combining the ranks' values.
//!
//! Every algorithm here pairs the operands in the same way, and so gives the same bits: the ranks
//! stand at the vertices of a hypercube, the first ones in pairs where need be, and the vertices meet along
//! each dimension in turn, from the lowest.

use std::ops::Range;

use bytemuck::Pod;

use super::execute::{Combine, Combiner, Executor, Refused};
use super::group::{Group, doublings, even, whole_elements};
use super::host::HostTree;
use super::number::{in_order, kernel};
use super::select::{Algorithm, Grouping, Kind, NETWORK_SEGMENT, SEGMENT, Shape, select};
use super::{Call, CallKind, Collective, Membership, Number, Reduction, short_reduce};
use crate::memory::{Source, Span};
use crate::schedule::{Merge, Steps};

/// Bounds the scratch memory of a large job.
const LONGEST_SEGMENT: usize = 8 << 20;

#[derive(Clone, Copy)]
pub struct Operands {
    /// In bytes.
    pub element: usize,
    pub grouping: Grouping,
}

impl Operands {
    pub fn of<T: Number>() -> Self {
        Self {
            element: size_of::<T>(),
            grouping: if T::IS_INTEGER { Grouping::Free } else { Grouping::Fixed },
        }
    }

    fn segment(self, shape: Shape) -> usize {
        let each = if shape.shares_memory { SEGMENT } else { NETWORK_SEGMENT };
        whole_elements((shape.ranks * each).min(LONGEST_SEGMENT), self.element)
    }
}

#[derive(Clone, Copy)]
pub struct Cube<'a> {
    pub group: Group<'a>,
    operands: Operands,
    pub vertices: usize,
    /// The only rank that needs the result, if there is such a one.
    pub root: Option<usize>,
}

/// A rank's partial result. It starts in memory that a reduce may only read, if it has a spare.
struct Partial<'m> {
    held: Span<'m>,
    spare: Option<Span<'m>>,
}

impl<'m> Partial<'m> {
    #[inline(always)]
    fn writable(&mut self, steps: &mut impl Steps<'m>) -> Span<'m> {
        if let Some(spare) = self.spare.take().map(|spare| spare.part(0, self.held.len())) {
            steps.copy(std::mem::replace(&mut self.held, spare).source(), spare);
        }
        self.held
    }
}

impl<'a> Cube<'a> {
    pub fn new(group: Group<'a>, operands: Operands, root: Option<usize>) -> Self {
        Self { group, operands, vertices: 1 << group.size().ilog2(), root }
    }

    pub fn vertex_of(&self, place: usize) -> usize {
        let shared = self.group.size() - self.vertices;
        if place < 2 * shared { place / 2 } else { place - shared }
    }

    /// The places that have a vertex, the lower first.
    pub fn places_at(&self, vertex: usize) -> (usize, Option<usize>) {
        let shared = self.group.size() - self.vertices;
        if vertex < shared { (2 * vertex, Some(2 * vertex + 1)) } else { (vertex + shared, None) }
    }

    /// The other place at this rank's vertex.
    pub fn partner(&self) -> Option<usize> {
        let (lower, upper) = self.places_at(self.vertex_of(self.group.me));
        upper.map(|upper| lower + upper - self.group.me)
    }

    /// Of the parts of the cube that start where `places` do and lie within them.
    pub fn end_of_widest_subtree(&self, places: Range<usize>) -> usize {
        let vertex = self.vertex_of(places.start);
        let is_whole =
            |width: &usize| vertex.is_multiple_of(*width) && self.places_at(vertex).0 == places.start;
        let ends =
            doublings(2 * self.vertices).take_while(is_whole).map(|width| self.places_at(vertex + width).0);
        ends.take_while(|&end| end <= places.end).last().unwrap_or(places.start + 1)
    }

    /// The place that acts for a vertex.
    pub fn holder(&self, vertex: usize) -> usize {
        self.root.filter(|&root| self.vertex_of(root) == vertex).unwrap_or(self.places_at(vertex).0)
    }

    #[inline(always)]
    fn reduce<'m>(&self, steps: &mut impl Steps<'m>, partial: &mut Partial<'m>) {
        let Group { me, members, shape } = self.group;
        let grouping = self.operands.grouping;
        let kind = if self.root.is_some() { Kind::Reduce(grouping) } else { Kind::Allreduce(grouping) };
        let algorithm = select(kind, partial.held.len(), shape);
        let (vertex, partner) = (self.vertex_of(me), self.partner());
        if let Some(holder) = partner.filter(|&partner| partner == self.holder(vertex)) {
            steps.send(members[holder], partial.held.source());
            let result = if self.root.is_none() { partial.held } else { Span::EMPTY };
            return steps.receive(members[holder], result, Merge::Replace);
        }
        if let Some(partner) = partner {
            let into = partial.writable(steps);
            steps.receive(members[partner], into, Merge::in_order(partner, me));
        }
        if algorithm == Algorithm::Halving {
            let data = partial.writable(steps);
            self.halve_then_double(steps, vertex, 1, data);
        } else {
            self.double(steps, vertex, partial);
        }
        if let (Some(partner), None) = (partner, self.root) {
            steps.send(members[partner], partial.held.source());
        }
    }

    /// Whether `vertex` gives up its data along this dimension, and whether it takes its partner's.
    pub fn gives_and_takes(&self, vertex: usize, bit: usize) -> (bool, bool) {
        let takes = self.root.map(|root| (self.vertex_of(root) ^ vertex) & bit == 0);
        (takes != Some(true), takes != Some(false))
    }

    /// Recursive doubling, or the binomial tree that is left of it with a root: log n steps of all the data.
    #[inline(always)]
    fn double<'m>(&self, steps: &mut impl Steps<'m>, vertex: usize, partial: &mut Partial<'m>) {
        for bit in doublings(self.vertices) {
            let (partner, (gives, takes)) =
                (self.group.members[self.holder(vertex ^ bit)], self.gives_and_takes(vertex, bit));
            if !takes {
                return steps.send(partner, partial.held.source());
            }
            let data = partial.writable(steps);
            let given = if gives { data.source() } else { Source::EMPTY };
            steps.exchange((partner, given), (partner, data), Merge::in_order(vertex ^ bit, vertex));
        }
    }

    /// Rabenseifner's: 2 log n steps, which together send less than twice the data. Tells whether
    /// this rank ends with the result for `data`.
    fn halve_then_double<'m>(
        &self,
        steps: &mut impl Steps<'m>,
        vertex: usize,
        bit: usize,
        data: Span<'m>,
    ) -> bool {
        if bit == self.vertices {
            return true;
        }
        let (element, partner) = (self.operands.element, self.group.members[self.holder(vertex ^ bit)]);
        let middle = data.len() / element / 2 * element;
        let (low, high) = (data.part(0, middle), data.after(middle));
        let (kept, other) = if vertex & bit == 0 { (low, high) } else { (high, low) };
        steps.exchange((partner, other.source()), (partner, kept), Merge::in_order(vertex ^ bit, vertex));
        if !self.halve_then_double(steps, vertex, 2 * bit, kept) {
            return false;
        }
        let ((gives, takes), only_if) =
            (self.gives_and_takes(vertex, bit), |is, span| if is { span } else { Span::EMPTY });
        steps.exchange(
            (partner, only_if(gives, kept).source()),
            (partner, only_if(takes, other)),
            Merge::Replace,
        );
        takes
    }
}

pub fn allreduce<'m>(steps: &mut impl Steps<'m>, team: &Membership, data: Span<'m>, operands: Operands) {
    let group = team.group();
    let algorithm = select(Kind::Allreduce(operands.grouping), data.len(), group.shape);
    for held in data.pieces(operands.segment(group.shape)) {
        let mut partial = Partial { held, spare: None };
        match algorithm {
            Algorithm::ByHost => short_reduce::by_host(steps, team, None, held, operands),
            Algorithm::Gathered => short_reduce::by_gathering(steps, team, None, held, operands),
            Algorithm::Hierarchical => {
                reduce_among(steps, team.neighbours(), operands, Some(0), &mut partial);
                team.leaders().inspect(|&leaders| reduce_among(steps, leaders, operands, None, &mut partial));
                HostTree::new(team.neighbours(), held.len()).fan_out(steps, held, Merge::Replace);
            }
            _ => Cube::new(group.flattened(), operands, None).reduce(steps, &mut partial),
        }
    }
}

#[inline(never)]
fn reduce_among<'m>(
    steps: &mut impl Steps<'m>,
    group: Group,
    operands: Operands,
    root: Option<usize>,
    partial: &mut Partial<'m>,
) {
    Cube::new(group, operands, root).reduce(steps, partial);
}

#[inline]
pub fn reduce<'m>(
    steps: &mut impl Steps<'m>,
    team: &Membership,
    root: usize,
    data: Span<'m>,
    operands: Operands,
) {
    let (group, segment) = (team.group(), operands.segment(team.group().shape));
    let algorithm = select(Kind::Reduce(operands.grouping), data.len(), group.shape);
    let spare = (group.me != root).then(|| steps.scratch(data.len().min(segment)));
    for held in data.pieces(segment) {
        let mut partial = Partial { held, spare };
        match algorithm {
            Algorithm::ByHost => short_reduce::by_host(steps, team, Some(root), held, operands),
            Algorithm::Gathered => short_reduce::by_gathering(steps, team, Some(root), held, operands),
            Algorithm::Hierarchical => reduce_through_leaders(steps, team, root, partial, operands),
            _ => Cube::new(group.flattened(), operands, Some(root)).reduce(steps, &mut partial),
        }
    }
}

fn reduce_through_leaders<'m>(
    steps: &mut impl Steps<'m>,
    team: &Membership,
    root: usize,
    mut partial: Partial<'m>,
    operands: Operands,
) {
    let (group, host, data) = (team.group(), team.hosts().index_of(root), partial.held);
    let leader = team.hosts().ranks(host)[0];
    reduce_among(steps, team.neighbours(), operands, Some(0), &mut partial);
    team.leaders().inspect(|&leaders| reduce_among(steps, leaders, operands, Some(host), &mut partial));
    if group.me == leader && leader != root {
        steps.send(group.members[root], partial.held.source());
    } else if group.me == root && leader != root {
        steps.receive(group.members[leader], data, Merge::Replace);
    }
}

/// Pairwise: n - 1 steps of one block. Short blocks take the log n steps of an allreduce.
pub fn reduce_scatter<'m>(
    steps: &mut impl Steps<'m>,
    team: &Membership,
    all: Source<'m>,
    mine: Span<'m>,
    operands: Operands,
) {
    let group = team.group();
    if select(Kind::ReduceScatter, mine.len(), group.shape) == Algorithm::Doubling {
        let copy = steps.scratch(all.len());
        steps.copy(all, copy);
        allreduce(steps, team, copy, operands);
        return steps.copy(even(copy, mine.len()).of(group.me).source(), mine);
    }
    let blocks = even(all, mine.len());
    steps.copy(blocks.of(group.me), mine);
    for distance in 1..group.size() {
        let (to, from) = (group.ahead(distance), group.behind(distance));
        steps.exchange((group.members[to], blocks.of(to)), (group.members[from], mine), Merge::Before);
    }
}

impl Collective<'_> {
    /// [`Self::run`] for a collective that combines numbers.
    #[inline]
    pub(super) fn run_reducing<'a, T: Number, R>(
        &'a mut self,
        call: Call,
        reduction: Reduction,
        algorithm: impl FnOnce(&mut Executor<'a>, Operands) -> R,
    ) -> R {
        let combiner =
            Combiner { element: size_of::<T>(), combine: Combine::Numbers(kernel::<T>(reduction)) };
        self.run(call.reducing::<T>(reduction), Some(combiner), |steps| algorithm(steps, Operands::of::<T>()))
    }

    pub fn allreduce<T: Number>(&mut self, kind: CallKind, reduction: Reduction, data: &mut [T]) {
        let (team, data) = (self.team, Span::of_mut(data));
        self.run_reducing::<T, _>(Call::new(kind, 0, data.len()), reduction, |steps, operands| {
            allreduce_now(steps, team, data, operands)
        })
    }

    pub fn allreduce_with<T: Pod>(&mut self, data: &mut [T], operation: impl Fn(T, T) -> T) {
        let (team, data, element) = (self.team, Span::of_mut(data), size_of::<T>().max(1));
        let call = Call::new(CallKind::AllreduceWith, 0, data.len()).of_elements::<T>();
        let combine = |new: Source, old: Span, merge| in_order(new, old, merge, &operation);
        let (combiner, operands) = (
            Combiner { element, combine: Combine::With(&combine) },
            Operands { element, grouping: Grouping::InRankOrder },
        );
        self.run(call, Some(combiner), |steps| allreduce_now(steps, team, data, operands))
    }

    #[inline]
    pub fn reduce<T: Number>(&mut self, root: usize, reduction: Reduction, data: &mut [T]) {
        let (team, data) = (self.team, Span::of_mut(data));
        let call = Call::new(CallKind::Reduce, root, data.len());
        self.run_reducing::<T, _>(call, reduction, |steps, operands| {
            reduce(steps, team, root, data, operands)
        })
    }

    /// Without `all` this rank refuses.
    pub fn reduce_scatter<T: Number>(
        &mut self,
        reduction: Reduction,
        all: Option<&[T]>,
        mine: &mut [T],
    ) -> Result<(), Refused> {
        let (team, mine) = (self.team, Span::of_mut(mine));
        let call = Call::new(CallKind::ReduceScatter, 0, mine.len());
        self.run_reducing::<T, _>(call, reduction, |steps, operands| {
            let all = steps.given(all.map(Source::of), team.size() * mine.len());
            reduce_scatter(steps, team, all, mine, operands);
            steps.outcome()
        })
    }
}

/// Compiled once, and not for each type.
pub fn allreduce_now<'m>(steps: &mut Executor<'m>, team: &Membership, data: Span<'m>, operands: Operands) {
    allreduce(steps, team, data, operands);
}
