//! The life of a rank: start, the program, and the end.

use std::fmt::Display;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{ExitCode, Termination};
use std::time::Duration;

use crate::bootstrap::{self, Session};
use crate::collective::{Call, CallKind};
use crate::message::Stage;
use crate::{Config, World, job};

/// Joins the job, runs `body` as this rank's program, and waits for the other ranks to finish.
/// It can be called once in a process.
///
/// An `Err`, a panic or a call to `exit` on any rank ends the whole job with that rank's message
/// and a non-zero code. `Ok` is an orderly end, with the value as the exit code. If the job can't
/// start, one rank says why and the code is 1, or 2 for a setting that makes no sense.
pub fn run<T: Termination, E: Display>(body: impl FnOnce(&World) -> Result<T, E>) -> ExitCode {
    run_with(Config::new(), body)
}

/// [`run`] with settings that override the environment.
pub fn run_with<T: Termination, E: Display>(
    config: Config,
    body: impl FnOnce(&World) -> Result<T, E>,
) -> ExitCode {
    let Some(session) = Session::start() else {
        job::say(
            "MPI has already been started in this process. Call spmd::run once, before any other use of MPI.",
        );
        return ExitCode::FAILURE;
    };
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        // A panic must not unmap memory that peers and the card still use.
        let world = match bootstrap::start(&session, config) {
            Ok(world) => ManuallyDrop::new(world),
            Err(code) => {
                session.end();
                return Err(code);
            }
        };
        let value = body(&world).unwrap_or_else(|error| fail(&world, &error.to_string()));
        finish(ManuallyDrop::into_inner(world), session);
        Ok(value)
    }));
    match outcome {
        Ok(Ok(value)) => value.report(),
        Ok(Err(code)) => code,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            job::abort(format_args!("panicked: {}", text.unwrap_or("no message")))
        }
    }
}

fn fail(world: &World, message: &str) -> ! {
    // Let the rank that knows the cause end the job, so that there is one message.
    if world.runtime().hearsay.as_ref().is_some_and(|hearsay| message.contains(hearsay)) {
        std::thread::sleep(Duration::from_secs(3));
    }
    job::abort(message)
}

fn finish(world: World, session: Session) {
    let mut runtime = world.runtime();
    runtime.flush_puts(None);
    runtime.engine.liveness.stage = Stage::Ended;
    let end = Call::new(CallKind::End, 0, 0);
    runtime.drop_published();
    // A rank that is still in a collective hears of the mismatch at once.
    runtime.collective(end, |runtime| runtime.finish_publishing());
    runtime.barrier(end);
    let _limit = bootstrap::time_limit(runtime.engine.liveness.timeout, "end");
    runtime.engine.links.close();
    drop(runtime);
    session.barrier();
    drop(world);
    session.end();
}
