//! A seeded random program of all calls, teams, sizes and kinds of memory agrees with a serial reference.
//!
//! Every rank draws the same steps. A step's data follows from its arguments, so a rank that gets
//! data from another step, or from a rank with other arguments, finds it wrong.
//!
//! With `--mistake` one rank gets one step wrong, and all ranks go on after any error.

mod messages;
pub mod mistake;
mod moves;
mod reductions;
mod step;
mod traffic;

use spmd::{Result, Team};

use self::step::{Call, Element, Step, TEAMS};
use self::traffic::Traffic;
use super::{Case, case};
use crate::context::Context;
use crate::teams::{self, Ranks};

pub use self::reductions::{Sample, paired, values};

pub const CASES: &[Case] = &[case!(program_agrees_with_its_reference)];

/// Calls a generic function with the type that an [`Element`] stands for.
macro_rules! with_type {
    ($element:expr, $function:ident $arguments:tt, $($variant:ident: $type:ty),*) => {
        match $element {
            $(Element::$variant => $function::<$type> $arguments,)*
            #[allow(unreachable_patterns, reason = "only reductions leave some out")]
            other => unreachable!("{other:?} is not a number"),
        }
    };
}

struct Program<'w> {
    cx: &'w Context<'w>,
    /// The first is `None`, for the whole job. Each rank is in one team of every split.
    teams: [Option<Team<'w>>; TEAMS],
    traffic: Traffic<'w>,
}

fn program_agrees_with_its_reference(cx: &Context) -> Result<()> {
    let mut program = Program { cx, teams: Default::default(), traffic: Traffic::new(cx)? };
    let (mut steps, mut mistake) = (step::draw(cx), mistake::of_this_rank(cx));
    for place in 0..steps.len() {
        let team_sizes = program.teams.each_ref().map(|team| team.as_ref().map_or(cx.size, Team::size));
        mistake.take_if(|mistake| mistake.try_to_make(&mut steps[place..], team_sizes));
        match program.take(&steps[place]) {
            Err(error) if cx.options.mistake.is_some() => println!("rank {} got an error: {error}", cx.me),
            outcome => outcome?,
        }
    }
    Ok(())
}

impl<'w> Program<'w> {
    fn ranks(&self, step: &Step) -> Ranks<'_, 'w> {
        Ranks::new(
            self.cx,
            self.teams[step.team].as_ref().unwrap_or(self.cx.world),
            "a random team",
            step.pattern(),
        )
    }

    fn take(&mut self, step: &Step) -> Result<()> {
        use self::reductions::take as reduce;
        let ranks = self.ranks(step);
        // Not a reduction's: there bytes match no other type.
        let viewed = if step.takes_bytes == Some(self.cx.me) { Element::U8 } else { step.element };
        match step.call {
            Call::Barrier => ranks.team.barrier(),
            Call::ScopedBarrier => ranks.team.scope(|scope| scope.barrier().wait()),
            Call::Split { into, colours } => {
                self.teams[into] = Some(teams::split(&ranks, colours)?);
                Ok(())
            }
            Call::HostTeam { into } => {
                self.teams[into] = Some(ranks.team.host_team()?);
                Ok(())
            }
            Call::Traffic => self.traffic.round(step),
            Call::ExactSum => reductions::exact_sum(&ranks, step),
            Call::AllreduceWith => reductions::with_own_operation(&ranks, step),
            Call::Reduction(_) => {
                with_type!(step.element, reduce(&ranks, step), U8: u8, I16: i16, U32: u32, F32: f32, I64: i64, F64: f64)
            }
            _ => with_type!(viewed, transfer(&ranks, step),
                U8: u8, I16: i16, U32: u32, F32: f32, I64: i64, F64: f64, Triple: [i8; 3], Particle: step::Particle),
        }
    }
}

fn transfer<T: spmd::Pod>(ranks: &Ranks, step: &Step) -> Result<()> {
    match step.call {
        Call::Even(call) => moves::even::<T>(ranks, step, call),
        Call::Uneven(call) => moves::uneven::<T>(ranks, step, call),
        Call::Exchange => moves::exchange::<T>(ranks, step),
        Call::Sendrecv => messages::round_the_ring::<T>(ranks, step),
        Call::RecvVec => messages::of_unknown_length::<T>(ranks, step),
        Call::Publish => messages::publish::<T>(ranks, step),
        _ => messages::through_a_region::<T>(ranks, step),
    }
}
