//! Collectives that run while the program computes.

use std::collections::VecDeque;

use super::number::{Kernel, kernel};
use super::steps::{Merge, Steps};
use super::{Call, CallKind, Collective, Number, Reduction, agreement, reduce};
use crate::memory::{self, Span};
use crate::progress::Task;
use crate::protocol::{Element, Engine, Envelope, Epoch, OpId, Pattern, ScopeId};
use crate::transport::Flush;

#[derive(Clone, Copy)]
pub enum Step {
    /// The step ends when both have finished.
    Transfer {
        send: (usize, Span),
        receive: (usize, Span),
    },
    Post(usize, Span),
    Settle,
    Merge(Span, Span, Merge),
}

/// An algorithm's steps, written down.
#[derive(Default)]
pub struct Schedule {
    pub steps: VecDeque<Step>,
    memory: Vec<Vec<u8>>,
    landing: Option<Span>,
}

impl Steps for Schedule {
    fn exchange(&mut self, send: (usize, Span), (from, into): (usize, Span), merge: Merge) {
        if merge == Merge::Replace && !send.1.overlaps(into) {
            return self.steps.push_back(Step::Transfer { send, receive: (from, into) });
        }
        let landing = self.landing.filter(|landing| landing.len >= into.len);
        let landing = landing.unwrap_or_else(|| self.scratch(into.len));
        self.landing = Some(landing);
        self.steps.push_back(Step::Transfer { send, receive: (from, landing.part(0, into.len)) });
        self.merge(landing.part(0, into.len), into, merge);
    }

    fn post(&mut self, to: usize, data: Span) {
        self.steps.push_back(Step::Post(to, data));
    }

    fn settle(&mut self) {
        self.steps.push_back(Step::Settle);
    }

    fn merge(&mut self, from: Span, into: Span, merge: Merge) {
        self.steps.push_back(Step::Merge(from, into, merge));
    }

    fn scratch(&mut self, len: usize) -> Span {
        let mut memory = memory::or_abort(memory::zeroed(len), "a collective");
        let start = memory.as_mut_ptr();
        self.memory.push(memory);
        Span { start, len }
    }
}

/// What a collective waits for before its first step. Puts that start later don't count.
enum Gate {
    /// A barrier's, which waits for the puts so far to finish.
    Puts(Epoch),
    /// For finished puts to be in their targets' memory.
    Flushes(Vec<Flush>),
}

impl Gate {
    fn is_open(&mut self, engine: &mut Engine) -> bool {
        if matches!(*self, Self::Puts(epoch) if engine.ops().puts.finished_through(epoch)) {
            *self = Self::Flushes(engine.start_flushes());
        }
        let Self::Flushes(flushes) = self else { return false };
        flushes.retain(|&flush| !engine.is_flushed(flush));
        flushes.is_empty()
    }
}

struct Running {
    schedule: Schedule,
    tag: u64,
    combine: Kernel,
    /// What the scope and the handle wait for.
    handle: OpId,
    gate: Gate,
    awaited: Vec<OpId>,
    posted: Vec<OpId>,
}

impl Running {
    fn take(&mut self, engine: &mut Engine, step: Step) {
        // A reduction's type is part of its call, and so of the tag.
        let envelope @ Envelope { context, tag, element } = Envelope::of_collective(self.tag, Element::BYTES);
        // SAFETY: the spans lie in the schedule's own memory, or in what is lent until `handle` finishes.
        unsafe {
            let mut send =
                |(to, data): (usize, Span)| (data.len > 0).then(|| engine.send(to, envelope, data, None))?;
            match step {
                Step::Transfer { send: out, receive: (from, into) } => {
                    self.awaited.extend(send(out));
                    if into.len > 0 {
                        self.awaited.push(engine.receive(
                            context,
                            Pattern::exact(from, tag),
                            element,
                            into,
                            None,
                        ));
                    }
                }
                Step::Post(to, data) => self.posted.extend(send((to, data))),
                Step::Settle => self.awaited.append(&mut self.posted),
                Step::Merge(from, into, Merge::Replace) => into.fill_from(from),
                Step::Merge(from, into, _) => (self.combine)(from, into),
            }
        }
    }
}

impl Task for Running {
    fn advance(&mut self, engine: &mut Engine) -> Option<bool> {
        if !self.gate.is_open(engine) {
            return Some(false);
        }
        let mut worked = false;
        loop {
            while let Some(&op) = self.awaited.last() {
                let ops = engine.ops();
                if !ops.is_finished(op) {
                    // A long wait for the handle asks after this peer.
                    ops[self.handle].peer = ops[op].peer;
                    return Some(worked);
                }
                ops.detach(op);
                self.awaited.pop();
            }
            let Some(step) = self.schedule.steps.pop_front() else {
                engine.ops().finish(self.handle);
                return None;
            };
            self.take(engine, step);
            worked = true;
        }
    }
}

impl Collective<'_> {
    pub fn start_barrier(&mut self, scope: ScopeId) -> OpId {
        let mut schedule = Schedule::default();
        let message = schedule.scratch(1);
        agreement::barrier(&mut schedule, self.team.group(), message);
        self.start(Call::new(CallKind::ScopeBarrier, 0, 0), schedule, |_, _| (), scope)
    }

    /// # Safety
    /// `data` holds elements of `T`, and is lent until the operation finishes.
    pub unsafe fn start_allreduce<T: Number>(
        &mut self,
        reduction: Reduction,
        data: Span,
        scope: ScopeId,
    ) -> OpId {
        let mut schedule = Schedule::default();
        reduce::allreduce(&mut schedule, self.team, data, reduce::Operands::of::<T>());
        let call = Call::new(CallKind::ScopeAllreduce, 0, data.len).reducing::<T>(reduction);
        self.start(call, schedule, kernel::<T>(reduction), scope)
    }

    fn start(&mut self, call: Call, mut schedule: Schedule, combine: Kernel, scope: ScopeId) -> OpId {
        schedule.settle();
        let (tag, handle) = (self.record(call), self.runtime.ops().insert_collective(scope));
        let gate = match call.kind {
            CallKind::ScopeBarrier => Gate::Puts(self.runtime.ops().puts.end_epoch()),
            _ => Gate::Flushes(self.runtime.engine().start_flushes()),
        };
        let running =
            Running { schedule, tag, combine, handle, gate, awaited: Vec::new(), posted: Vec::new() };
        self.runtime.start(self.team.context(), Box::new(running));
        handle
    }
}
