//! Who this process is, how it speaks, and how it ends the whole job.

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

/// The rank, and the id of the process that is it.
static RANK: OnceLock<(usize, u32)> = OnceLock::new();
static RUNNING: AtomicBool = AtomicBool::new(false);

pub fn host_name() -> String {
    let name = std::fs::read_to_string("/proc/sys/kernel/hostname");
    name.map_or_else(|_| "an unnamed host".into(), |name| name.trim().into())
}

/// From here until [`leave`], an exit of this process ends the job.
pub fn join(rank: usize) {
    extern "C" fn on_exit() {
        if RUNNING.load(Ordering::Relaxed) && !is_child() {
            abort("the process called exit in the middle of the job. Return from spmd::run instead.");
        }
    }
    RANK.get_or_init(|| {
        // SAFETY: the handler is a plain function that lives as long as the process.
        unsafe { libc::atexit(on_exit) };
        (rank, std::process::id())
    });
    RUNNING.store(true, Ordering::Relaxed);
}

pub fn leave() {
    RUNNING.store(false, Ordering::Relaxed);
}

/// Whether this process was forked from a rank.
pub fn is_child() -> bool {
    RANK.get().is_some_and(|&(_, process)| process != std::process::id())
}

/// Prints to stderr in one write, so that ranks don't interleave.
pub fn say(message: impl Display) {
    say_as(RANK.get().map(|&(rank, _)| rank), message);
}

/// [`say`] before MPI has told this process its rank.
pub fn say_as(rank: Option<usize>, message: impl Display) {
    let who = rank.map_or("a rank".into(), |rank| format!("rank {rank}"));
    let kin = if is_child() { "a child of " } else { "" };
    let line = format!("{kin}{who} on {}: {message}\n", host_name());
    // With stderr gone there is nobody left to tell.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Ends every rank. Nothing unwinds, so no memory that a peer can reach is handed back.
/// A forked child ends only itself.
#[cold]
pub fn abort(cause: impl Display) -> ! {
    let is_running = RUNNING.swap(false, Ordering::Relaxed);
    say(cause);
    if is_child() || !is_running {
        exit_at_once();
    }
    // Launchers drop output that they have not forwarded when the abort reaches them.
    thread::sleep(Duration::from_millis(100));
    // MPI_Abort can block on a launcher that is out of reach.
    let _fallback = Alarm::after(Duration::from_secs(5), || {
        say("the launcher ignored the abort");
        exit_at_once()
    });
    // SAFETY: MPI runs as long as the job does.
    unsafe { mpi::ffi::MPI_Abort(mpi::ffi::RSMPI_COMM_WORLD, 1) };
    exit_at_once()
}

/// Fails this process, from any thread and without MPI. The launcher ends the other ranks.
pub fn exit_at_once() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(1) }
}

/// Ends the job if a panic unwinds through code during which peers can reach borrowed memory.
pub struct AbortOnUnwind(pub &'static str);

impl AbortOnUnwind {
    #[inline(always)]
    pub fn around<R>(self, body: impl FnOnce() -> R) -> R {
        let result = body();
        std::mem::forget(self);
        result
    }
}

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        abort(format_args!("panicked inside {}; see the message above", self.0));
    }
}

/// Watches over blocking MPI calls: unless dropped in time, it acts on a thread of its own.
pub struct Alarm {
    _cancel: mpsc::Sender<()>,
}

impl Alarm {
    pub fn after(time: Duration, act: impl FnOnce() + Send + 'static) -> Option<Self> {
        const TICK: Duration = Duration::from_millis(100);
        let (cancel, cancelled) = mpsc::channel();
        let watch = move || {
            // Counted in ticks, so that the time for which a scheduler suspends the job is one tick.
            let mut ticks = 0..time.as_millis().div_ceil(TICK.as_millis());
            if ticks.all(|_| cancelled.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout)) {
                act();
            }
        };
        let spawned = thread::Builder::new().spawn(watch);
        spawned.ok().map(|_| Self { _cancel: cancel })
    }
}
