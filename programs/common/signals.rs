//! Says which signal ends a rank, since launchers often don't.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use spmd::World;

use crate::control;

const SIGNALS: [(c_int, &str); 2] = [(libc::SIGINT, "SIGINT"), (libc::SIGTERM, "SIGTERM")];

/// Written beforehand, because a handler must not allocate.
struct Messages {
    signal: c_int,
    /// Empty but on rank 0: the launcher signals every rank, and one line is enough.
    from_launcher: String,
    from_elsewhere: String,
}

static MESSAGES: OnceLock<[Messages; 2]> = OnceLock::new();

/// While it lives, the signals are announced. They still end the process.
pub(crate) struct SignalHandlers {
    handled: Vec<c_int>,
}

impl SignalHandlers {
    pub fn new(world: &World, program: &str) -> Self {
        let who = control::name(world, world.rank());
        let messages = |(signal, name)| {
            let line = |cause| {
                format!(
                    "{program}: {who}: ended by {name}{cause} The run is unfinished; its rows so far are kept.\n"
                )
            };
            let from_launcher = line(
                " from the launcher: the job was interrupted, another rank failed, or the batch job \
                 reached its limit and needs a longer one.",
            );
            Messages {
                signal,
                from_launcher: if world.rank() == 0 { from_launcher } else { String::new() },
                from_elsewhere: line(". If that was the batch job's limit, ask for a longer one."),
            }
        };
        MESSAGES.get_or_init(|| SIGNALS.map(messages));
        let signals = SIGNALS.into_iter().map(|(signal, _)| signal);
        Self { handled: signals.filter(|&signal| handle(signal)).collect() }
    }
}

impl Drop for SignalHandlers {
    fn drop(&mut self) {
        for &signal in &self.handled {
            // SAFETY: this is the action that the signal had before.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
    }
}

/// Leaves alone a signal that is ignored, or that MPI handles.
fn handle(signal: c_int) -> bool {
    // SAFETY: zeros are a valid action, and `announce` has the form that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        if libc::sigaction(signal, ptr::null(), &mut action) != 0 || action.sa_sigaction != libc::SIG_DFL {
            return false;
        }
        action.sa_sigaction = announce as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESETHAND;
        libc::sigaction(signal, &action, ptr::null_mut()) == 0
    }
}

extern "C" fn announce(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let messages = MESSAGES.get().into_iter().flatten().find(|messages| messages.signal == signal);
    // SAFETY: the kernel passes a valid `info`, and getppid, write and raise are async-signal-safe.
    unsafe {
        if let Some(messages) = messages {
            let by_launcher = (*info).si_pid() == libc::getppid();
            let line = if by_launcher { &messages.from_launcher } else { &messages.from_elsewhere };
            libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
        }
        // The default action is back, so the launcher sees the true cause of death.
        libc::raise(signal);
    }
}
