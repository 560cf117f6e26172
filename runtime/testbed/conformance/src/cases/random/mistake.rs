//! One rank's one mistake in the random program. Each is one that must not pass unnoticed.

use clap::ValueEnum;
use fastrand::Rng;

use super::step::{Call, Element, Even, Reducing, Step, TEAMS, Uneven};
use crate::context::Context;

/// What differs from the other ranks' step.
#[derive(Clone, Copy, Debug, PartialEq, Hash, ValueEnum)]
pub enum Kind {
    Length,
    Type,
    Root,
    Team,
    /// A collective changes places with the next
    Order,
    /// An argument that the call refuses
    Refused,
    MissingSend,
    /// A message has another tag
    Tag,
    /// A collective of the world changes places with one of a team
    Crossed,
}

pub struct Mistake {
    kind: Kind,
    /// It is made in the first step that suits it, from this one on.
    earliest: usize,
}

pub fn of_this_rank(cx: &Context) -> Option<Mistake> {
    let mut rng = Rng::with_seed(!cx.options.seed);
    let (culprit, earliest) = (rng.usize(..cx.size), rng.usize(..50));
    // Few steps suit a crossing.
    let earliest = if cx.options.mistake == Some(Kind::Crossed) { 0 } else { earliest };
    cx.options.mistake.filter(|_| culprit == cx.me).map(|kind| Mistake { kind, earliest })
}

fn is_collective(call: Call) -> bool {
    !matches!(call, Call::Sendrecv | Call::RecvVec | Call::Publish | Call::Traffic)
}

fn has_root(call: Call) -> bool {
    use Even::{Broadcast, Gather, Scatter};
    matches!(
        call,
        Call::Even(Broadcast | Gather | Scatter)
            | Call::Uneven(Uneven::Gather | Uneven::Broadcast | Uneven::Scatter)
            | Call::Reduction(Reducing::Reduce)
    )
}

/// Another type of the same size.
fn lookalike(element: Element) -> Option<Element> {
    match element {
        Element::U32 => Some(Element::F32),
        Element::F32 => Some(Element::U32),
        Element::I64 => Some(Element::F64),
        Element::F64 | Element::Particle => Some(Element::I64),
        Element::U8 | Element::I16 | Element::Triple => None,
    }
}

impl Mistake {
    /// Alters the first of the steps that are left, if it suits. Tells whether it did.
    pub fn try_to_make(&self, steps: &mut [Step], team_sizes: [usize; TEAMS]) -> bool {
        let crossing = crossing(steps, team_sizes);
        let [step, later @ ..] = steps else { return false };
        if later.is_empty() || team_sizes[step.team] == 1 {
            return false;
        }
        let Step { call, number, element, .. } = *step;
        let has_length = matches!(call, Call::Even(_) | Call::Reduction(_) | Call::Sendrecv | Call::Region);
        let has_type = has_length || matches!(call, Call::Uneven(_) | Call::Exchange | Call::Publish);
        let is_float = matches!(element, Element::F32 | Element::F64);
        let can_refuse = matches!(call, Call::Even(_) | Call::Uneven(Uneven::Alltoall) | Call::Region)
            || (matches!(call, Call::Reduction(_)) && is_float);
        match (self.kind, lookalike(element)) {
            _ if number < self.earliest => return false,
            (Kind::Length, _) if has_length || call == Call::AllreduceWith => step.len += 1,
            (Kind::Type, Some(other)) if has_type && step.len > 0 && step.takes_bytes.is_none() => {
                step.element = other
            }
            (Kind::Root, _) if has_root(call) => step.root += 1,
            (Kind::Team, _) if is_collective(call) && !call.needs_the_world() => {
                step.team = (step.team + 1) % TEAMS
            }
            (Kind::Order, _)
                if is_collective(call)
                    && is_collective(later[0].call)
                    && differ_in_one_team(step, &later[0]) =>
            {
                std::mem::swap(step, &mut later[0])
            }
            (Kind::Refused, _) if can_refuse || has_root(call) => step.is_refused = true,
            (Kind::MissingSend | Kind::Tag, _) if call == Call::Sendrecv => step.bad_send = Some(self.kind),
            (Kind::Crossed, _) if crossing.is_some() => std::mem::swap(step, &mut later[crossing.unwrap()]),
            _ => return false,
        }
        println!("the mistake is {:?}, in {step:?}", self.kind);
        true
    }
}

/// Calls in different teams may come in any order, and to the runtime two splits look alike.
fn differ_in_one_team(step: &Step, next: &Step) -> bool {
    step.team == next.team && step.call != next.call && !makes_a_team(step) && !makes_a_team(next)
}

fn makes_a_team(step: &Step) -> bool {
    matches!(step.call, Call::Split { .. } | Call::HostTeam { .. })
}

/// If the first step holds the world together: which of those after it does the same for a team.
fn crossing(steps: &[Step], team_sizes: [usize; TEAMS]) -> Option<usize> {
    let holds_together = |step: &Step| {
        use Call::{Barrier, ExactSum, Exchange, ScopedBarrier};
        team_sizes[step.team] > 1 && matches!(step.call, Barrier | ScopedBarrier | ExactSum | Exchange)
    };
    let later = steps.split_first().filter(|(first, _)| first.team == 0 && holds_together(first))?.1;
    later
        .iter()
        .take_while(|step| !makes_a_team(step))
        .position(|step| step.team != 0 && holds_together(step))
}
