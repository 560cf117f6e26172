//! The life of a rank: start, the program, and the end.

use std::cell::RefCell;
use std::fmt::Display;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{ExitCode, Termination};
use std::rc::{Rc, Weak};
use std::sync::Once;
use std::time::Duration;

use super::state::State;
use crate::bootstrap::{self, TimeLimit};
use crate::error::Site;
use crate::memory::{self, Arena};
use crate::session::Session;
use crate::{Config, World, job};

/// How long the rank at fault has to end the job before the others say the same.
const HEAD_START: Duration = Duration::from_secs(3);

/// Joins the job, runs `body` as this rank's program, and waits for the other ranks to finish.
/// It starts and ends MPI, so it can be called once in a process. For tests there is [`test`](crate::test).
///
/// An `Err`, a panic or a call to `exit` on any rank ends the whole job with that rank's message
/// and a non-zero code. `Ok` is an orderly end, with the value as the exit code. If the job can't
/// start, one rank says why and the code is 1, or 2 for a setting that makes no sense.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     spmd::run(|world| world.barrier())
/// }
/// ```
///
/// # Inside an MPI program
///
/// If the program has started MPI, all its ranks may call this any number of times, and MPI is left
/// running. Neither library moves the other's messages, so finish what one has in flight before you
/// wait in the other.
///
/// # Threads
///
/// Call it before starting any thread that reads the environment, as [`std::env::var`], a name
/// lookup or the local time do. MPI sets variables while it starts and ends, without the lock that
/// Rust's readers take, and a read at that moment can crash the process. Start such threads inside
/// `body`, and join them there.
///
/// # Child processes
///
/// [`std::process::Command`] works as usual. A child made by `fork` is not a rank: however it ends,
/// the job goes on. It inherits no region or buffer, so touching one is a segmentation fault, and
/// dropping one does nothing. It gets a copy of the [`Heap`](crate::Heap). A call that needs the runtime ends the child with a message.
#[track_caller]
pub fn run<T: Termination, E: Display>(body: impl FnOnce(&World) -> Result<T, E>) -> ExitCode {
    run_with(Config::new(), body)
}

/// [`run`] with settings that override the environment.
///
/// ```no_run
/// let code = spmd::run_with(spmd::Config::new().transport(spmd::Transport::Verbs), |world| world.barrier());
/// ```
#[track_caller]
pub fn run_with<T: Termination, E: Display>(
    config: Config,
    body: impl FnOnce(&World) -> Result<T, E>,
) -> ExitCode {
    let (site, limit) = (Site::here(), TimeLimit::of_the_start(&config));
    let Ok(session) = Session::start().inspect_err(|cause| job::say(cause)) else { return ExitCode::FAILURE };
    // Dropping it calls MPI, which is not for a forked child or a rank that panics.
    let session = ManuallyDrop::new(session);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        // A panic must not unmap memory that peers and the NIC still use.
        let world = match bootstrap::start(&session, config, limit) {
            Ok(started) => ManuallyDrop::new(World::new(State::new(started, session.library()).into())),
            Err(code) => {
                ManuallyDrop::into_inner(session).end();
                return Err(code);
            }
        };
        let value = locked_in_children(&world, body).unwrap_or_else(|error| fail(&world, &error.to_string()));
        let is_whole = job::is_child()
            || finish(ManuallyDrop::into_inner(world), ManuallyDrop::into_inner(session), site);
        if is_whole { Ok(value) } else { Err(ExitCode::FAILURE) }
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

/// Runs `body`, during which a fork leaves the child a world that refuses calls.
fn locked_in_children<R>(world: &World, body: impl FnOnce(&World) -> R) -> R {
    thread_local!(static STATE: RefCell<Weak<State>> = const { RefCell::new(Weak::new()) });
    extern "C" fn in_child() {
        if let Ok(Some(state)) = STATE.try_with(|state| state.borrow().upgrade()) {
            state.close();
        }
    }
    STATE.set(Rc::downgrade(&world.state));
    static HANDLER: Once = Once::new();
    // SAFETY: the handler is a plain function that takes no lock.
    HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    body(world)
}

fn fail(world: &World, message: &str) -> ! {
    // Ranks that have just had the same error are likely all here. One message is enough.
    if !job::is_child()
        && let Some(heard) = world.state.peer_error_at.get()
    {
        std::thread::sleep(HEAD_START.saturating_sub(heard.elapsed()));
    }
    job::abort(message)
}

/// Tells whether the profile, if there is one, was written.
fn finish(world: World, session: Session, site: Site) -> bool {
    let mut call = world.state.call("run", 0);
    call.sample.site = site;
    world.collectively(|job| job.end(site));
    drop(call);
    let is_written = world
        .state
        .profiler
        .as_ref()
        .is_none_or(|profiler| world.state.enter(|runtime| profiler.finish(runtime)));
    let _limit = TimeLimit::new(Some(world.rank()), world.state.settings.timeout, "end");
    let warning = world.state.enter(|runtime| runtime.engine.account_for_leftovers());
    let fallback = world.state.enter(|runtime| runtime.engine.links().warning());
    world.state.enter(|runtime| runtime.engine.links().close());
    // No rank gets past this before all are done with each other's memory.
    for warning in [warning, fallback, memory::take_heap_warning()] {
        session.say_once(warning);
    }
    world.state.close();
    drop(world);
    // The keys mean nothing to a later job, and a team that the program has kept may keep the links.
    Arena::lock().deregister(|_| true);
    session.end();
    is_written
}
