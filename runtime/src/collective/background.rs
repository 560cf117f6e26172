//! Collectives that run while the program computes.

use super::number::kernel;
use super::{Call, CallKind, Collective, Number, Reduction, agreement, reduce};
use crate::memory::Span;
use crate::protocol::{Action, Context, Engine, Epoch, Op, OpId, ScopeId};
use crate::schedule::{Kernel, Schedule, Steps, Task};
use crate::transport::Messenger;

/// What a collective waits for before its first step. Puts that start later don't count.
enum Gate {
    /// For the puts so far to finish, as a barrier does.
    Puts(Epoch),
    /// For finished puts to be in their targets' memory.
    Flushes,
    Open,
}

impl Gate {
    fn after_puts(engine: &mut Engine) -> Self {
        if engine.links().start_flush(Messenger::Anything) { Self::Flushes } else { Self::Open }
    }

    fn is_open(&mut self, engine: &mut Engine) -> bool {
        match *self {
            Self::Puts(epoch) if engine.ops().puts.finished_through(epoch) => {
                *self = Self::after_puts(engine)
            }
            Self::Flushes if engine.links().flushing().is_none() => *self = Self::Open,
            _ => {}
        }
        matches!(self, Self::Open)
    }
}

struct Running {
    gate: Gate,
    schedule: Schedule,
    tag: u64,
    combine: Kernel,
    /// What the scope and the handle wait for.
    handle: OpId,
    /// Its team, and its number there.
    call: (Context, u64),
    /// The watchdog's tick at which it next asks after its peer.
    asks_at: u64,
}

impl Task for Running {
    fn advance(&mut self, engine: &mut Engine) -> Option<bool> {
        let has_worked = self.gate.is_open(engine) && self.schedule.advance(engine, self.tag, self.combine);
        let ops = engine.ops();
        if self.schedule.is_done() {
            ops.finish(self.handle);
            return None;
        }
        ops[self.handle].peer = self.schedule.awaited().and_then(|op| ops[op].peer);
        // The program may poll, or wait for something else, and a mismatch must still be found.
        let peer = ops[self.handle].peer;
        if let Some(peer) = peer.filter(|_| engine.watchdog.ticks >= self.asks_at) {
            self.asks_at = engine.watchdog.ticks + 1;
            engine.ask_after(peer as usize, self.call.0, Some(self.call.1));
        }
        Some(has_worked)
    }
}

impl Collective<'_> {
    pub fn start_barrier(&mut self, scope: ScopeId) -> OpId {
        let mut schedule = Schedule::default();
        let message = schedule.scratch(1);
        agreement::barrier(&mut schedule, self.team, message);
        let gate = Gate::Puts(self.runtime.ops().puts.end_epoch());
        self.start(Call::new(CallKind::ScopeBarrier, 0, 0), gate, schedule, |_, _| (), scope)
    }

    /// `data` holds elements of `T`.
    pub fn start_allreduce<T: Number>(
        &mut self,
        reduction: Reduction,
        data: Span<'static>,
        scope: ScopeId,
    ) -> OpId {
        let mut schedule = Schedule::default();
        reduce::allreduce(&mut schedule, self.team, data, reduce::Operands::of::<T>());
        if data.is_empty() {
            // A call that finished alone could run so far ahead that the journal forgets a mismatch.
            let message = schedule.scratch(size_of::<T>());
            agreement::barrier(&mut schedule, self.team, message);
        }
        let call = Call::new(CallKind::ScopeAllreduce, 0, data.len()).reducing::<T>(reduction);
        let gate = match self.runtime.engine.transfers.latest_signal {
            // To the program it has finished, but here it is a put that has yet to.
            Some(_) => Gate::Puts(self.runtime.ops().puts.end_epoch()),
            None => Gate::after_puts(&mut self.runtime.engine),
        };
        self.start(call, gate, schedule, kernel::<T>(reduction), scope)
    }

    fn start(
        &mut self,
        call: Call,
        gate: Gate,
        mut schedule: Schedule,
        combine: Kernel,
        scope: ScopeId,
    ) -> OpId {
        schedule.settle();
        let (tag, team) = (self.record(call), self.team.context());
        let handle = self.runtime.ops().insert(Op::new(
            Action::Collective { team, name: call.kind.name() },
            None,
            Some(scope),
        ));
        // The next tick may come at once.
        let (call, asks_at) = ((team, self.team.journal().calls()), self.runtime.engine.watchdog.ticks + 2);
        let running = Running { gate, schedule, tag, combine, handle, call, asks_at };
        self.team.journal().make_room(self.runtime.start(team, Box::new(running)));
        handle
    }
}
