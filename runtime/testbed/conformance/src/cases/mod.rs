//! The cases, and the loop that runs them.
//!
//! To add a group, write a file with a `CASES` list and name it in `GROUPS`: every testbed then
//! runs it. A case runs on all ranks, works at any rank count, panics on a wrong result and leaves
//! no message unreceived.

mod atomics;
mod broadcast;
mod collectives;
mod conveniences;
mod counters;
mod credits;
mod errors;
mod exchange;
mod first_contact;
mod flood;
mod huge;
mod limit;
mod matching;
mod messages;
mod one_sided;
mod owned;
mod passive;
mod quiet;
mod random;
mod reductions;
mod regions;
mod routes;
mod scopes;
mod teams;
mod types;
mod visibility;
mod waits;
#[cfg(target_arch = "x86_64")]
mod words;

use std::error::Error;
use std::time::Instant;

use spmd::World;

pub(crate) use self::random::mistake;
use crate::context::{Context, Options};

const GROUPS: &[&[Case]] = &[
    // Stays first: any other case would connect the ranks of a lazy job.
    first_contact::CASES,
    routes::CASES,
    regions::CASES,
    messages::CASES,
    one_sided::CASES,
    matching::CASES,
    scopes::CASES,
    owned::CASES,
    errors::CASES,
    types::CASES,
    visibility::CASES,
    quiet::CASES,
    waits::CASES,
    #[cfg(target_arch = "x86_64")]
    words::CASES,
    passive::CASES,
    random::CASES,
    broadcast::CASES,
    reductions::CASES,
    teams::CASES,
    collectives::CASES,
    atomics::CASES,
    exchange::CASES,
    conveniences::CASES,
    limit::CASES,
    flood::CASES,
    counters::CASES,
    credits::CASES,
    huge::CASES,
];

struct Case {
    path: &'static str,
    run: fn(&Context) -> spmd::Result<()>,
    standard: bool,
    applies: fn(&Context) -> bool,
}

/// Makes a [`Case`] of a function, under its name.
macro_rules! case {
    ($function:ident) => {
        $crate::cases::Case {
            path: concat!(module_path!(), "::", stringify!($function)),
            run: $function,
            standard: true,
            applies: |_| true,
        }
    };
}
use case;

impl Case {
    /// For cases that are costly or need a particular testbed.
    const fn on_request(mut self) -> Self {
        self.standard = false;
        self
    }

    /// `applies` must give all ranks the same answer.
    const fn only_if(mut self, applies: fn(&Context) -> bool) -> Self {
        self.applies = applies;
        self
    }

    fn name(&self) -> &'static str {
        self.path.trim_start_matches(concat!(module_path!(), "::"))
    }

    fn answers_to(&self, wanted: &str) -> bool {
        let group = self.name().split("::").next();
        wanted == self.name() || Some(wanted) == group || (wanted == "standard" && self.standard)
    }
}

/// Runs the cases that `options` names. Rank 0 prints a line before and after each.
pub fn run(world: &World, options: &Options) -> Result<(), Box<dyn Error>> {
    run_reporting(world, options, |line| {
        if world.rank() == 0 {
            println!("{line}");
        }
    })
}

/// Runs the cases that `options` names, and hands `report` a line before and after each.
pub fn run_reporting(
    world: &World,
    options: &Options,
    report: impl Fn(String),
) -> Result<(), Box<dyn Error>> {
    let all = || GROUPS.iter().copied().flatten();
    for wanted in &options.cases {
        if !all().any(|case| case.answers_to(wanted)) {
            let names = Vec::from_iter(all().map(Case::name)).join(", ");
            return Err(format!("no case is called {wanted}; there are {names}").into());
        }
    }
    for (number, case) in all().enumerate() {
        if !options.cases.iter().any(|wanted| case.answers_to(wanted)) {
            continue;
        }
        let (name, context) = (case.name(), Context::new(world, options, number));
        if !(case.applies)(&context) {
            report(format!("inapplicable {name}"));
            continue;
        }
        report(format!("running {name}"));
        let start = Instant::now();
        (case.run)(&context).map_err(|error| format!("{name}: {error}"))?;
        world.barrier()?;
        if let Some(stray) = world.try_probe(None, None)? {
            let (source, tag) = (stray.source, stray.tag);
            return Err(format!("{name} left a message from rank {source} with tag {tag}").into());
        }
        world.barrier()?;
        report(format!("passed {name} in {:.2?}", start.elapsed()));
    }
    report("all cases passed".into());
    Ok(())
}
