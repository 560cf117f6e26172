//! A strict model of an RDMA NIC: it does what hardware may do and Soft-RoCE hides.
//!
//! Name this crate as a dev-dependency, and `cargo test` puts `libspmd_strict_verbs.so` beside the
//! test executable. Start each rank with `LD_PRELOAD` set to that file. Never `use` the crate: that
//! would link its `ibv_*` symbols into the program, in front of the real ones.
//!
//! Each process sees one InfiniBand device, `strict0`, with a LID of its own. Shared libraries see
//! none, which keeps MPI off it. A thread plays the NIC, so a sleeping process still answers.
//!
//! # Behaviour
//!
//! - A send slot, and the memory that its request names, is busy until a completion of that request
//!   or of a later one on the queue pair is polled.
//! - Source bytes are read late, unless inline. Completions come late, in order only within a queue.
//! - The end of a message lands before its start. Aligned 8-byte words stay whole.
//! - An acknowledged write stays invisible for a while, unless a send, an atomic or a read of at
//!   least one byte follows it on the queue pair. Writes on one queue pair keep their order.
//! - A write to memory registered with relaxed ordering may overtake earlier writes.
//! - Two limited members of a partition can't talk.
//! - The port's `flags` come only through the extended context, as with rdma-core.
//! - A write or a send without `IBV_SEND_FENCE` may overtake an earlier read.
//! - A receive names at least one buffer, as bnxt_re demands.
//! - Atomics are not atomic against the CPU's.
//! - A request to a destroyed queue pair or an exited process ends in retry-exceeded after 200 ms.
//!
//! Creating a queue above a limit fails with `EINVAL`. Any other misuse prints `strict-verbs: ...`
//! and aborts the process that detects it.
//!
//! # Settings
//!
//! | `STRICT_VERBS_` | Default | Meaning |
//! |---|---|---|
//! | `DIR` | required | An empty folder with a short path, private to the job, for the NICs' sockets |
//! | `SEED` | 1 | Seeds the delays and reorderings; thread scheduling still varies |
//! | `MAX_QP_WR` | 4 | Send queue depth |
//! | `MAX_SRQ_WR` | 64 | Shared receive queue depth |
//! | `MAX_CQE` | 65536 | Completion queue depth; a queue holds exactly what was asked for |
//! | `MAX_SGE` | 2 | Buffers in one request |
//! | `MAX_MSG_SZ` | 1024 | Bytes in one message |
//! | `MAX_INLINE` | 60 | Inline bytes |
//! | `GRANT_INLINE` | all | The most inline bytes that a creation grants, though it succeeds |
//! | `MAX_QP` | none | Queue pairs of all processes together, past which creation gives `ENOMEM` |
//! | `PKEYS` | `ffff` | The partition key table, such as `7fff,0,8001` |
//! | `GRH_REQUIRED` | 0 | 1: the port needs a global route |
//! | `DECOYS` | none | Devices listed before `strict0`: `nosrq0` has no shared receive queue, `ethernet0` has the same rate, `iwarp0` is iWARP, and `strict1` is its twin |
//! | `READ_DEPTH` | 2 | Reads and atomics in flight on a queue pair |
//! | `MTU` | 1024 | The port's active MTU |
//! | `SWITCH_MTU` | 4096 | The longest packet that reaches another port |
//! | `HIDE_US` | 3000 | The longest that a write stays invisible, in microseconds; the shortest is half |
//! | `PIN_LIMIT` | none | Registered bytes, in whole pages, past which `ibv_reg_mr` gives `ENOMEM` |
//! | `REFUSE_FROM` | none | The first registration of so many bytes or more gives `ENOMEM`, and so does its retry |
//! | `ATOMICS` | 1 | 0: the device has no atomics |
//! | `ALLOW_RNR` | 0 | 1: a send that finds no receive waits for one |
//! | `HOSTS` | 0 | Above 0: MPI reports so many hosts. They keep one name |
//! | `PLACEMENT` | `even` | How ranks lie on those: in `even` or `uneven` blocks, or `round-robin` |
//! | `DOWN_MS` | 0 | The first process's port goes down for so long, at a queue pair's 100th receive. Requests fail once their queue pair's `timeout` and `retry_cnt` are used up |
//! | `FLIP_BYTE` | 0 | 1, a fault: a queue pair gets one byte wrong in the first long write that it carries out |
//! | `SIGNAL_PASSES` | 0 | 1, a fault: an atomic overtakes the writes before it |
//! | `REPEAT` | 0 | A fault: after its 100th receive, a queue pair delivers the last so many again |
//! | `STRAY_COMPLETION` | 0 | 1, a fault: after its 100th receive, a queue pair completes a send that nobody posted |
//! | `EVENTS` | none | A list of `ibv_event_type` numbers, raised at a queue pair's 100th receive. A fatal one stops that pair, or all completions |
//! | `EVENT_PORT` | 1 | The port that they say is down or active |
//! | `COUNTS` | 0 | 1: closing a device that was used prints the line below |
//!
//! ```text
//! strict-verbs counts: lid=1 send=0 write=0 read=0 fetch_add=0 cmp_swap=0 signalled=0 ...
//! ```
//!
//! It goes on with `registrations`, the `bytes` of all requests, `doorbells` and `queue_pairs`, and
//! the most bytes that were at once posted on a queue pair (`most_posted`), received but not polled
//! (`most_unread`), and registered (`most_pinned`). Last come the registrations that were `relaxed`.

/// Reports a misuse of verbs and aborts.
macro_rules! violation {
    ($($message:tt)*) => { $crate::abort_with(format_args!($($message)*)) };
}

/// Reports a violation unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            violation!($($message)*)
        }
    };
}

mod completion;
mod device;
mod events;
mod faults;
mod hosts;
mod memory;
mod nic;
mod outage;
mod queue_pair;
mod quota;
mod requester;
mod responder;
mod settings;
mod verbs;
mod wire;

fn abort_with(message: std::fmt::Arguments) -> ! {
    print_line(format!("strict-verbs: {message} (process {})", std::process::id()));
    std::process::abort()
}

/// Prints with one write, so that the lines of different ranks do not mix.
fn print_line(line: String) {
    use std::io::Write;
    let _ = std::io::stderr().write_all((line + "\n").as_bytes());
}
