//! Collectives that run while the program computes.

use std::collections::VecDeque;

use super::number::{Kernel, kernel};
use super::steps::{Merge, Steps};
use super::{Call, CallKind, Collective, Number, Reduction, agreement, reduce};
use crate::memory::Span;
use crate::progress::Task;
use crate::protocol::{Element, Engine, Envelope, OpId, Pattern, ScopeId};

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
        let mut memory = vec![0; len];
        let start = memory.as_mut_ptr();
        self.memory.push(memory);
        Span { start, len }
    }
}

struct Running {
    schedule: Schedule,
    tag: u64,
    combine: Kernel,
    /// What the scope and the handle wait for.
    handle: OpId,
    /// Before its first step it waits for finished puts to land, and as a barrier for all to finish.
    is_new: bool,
    awaits_puts: bool,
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
        self.awaits_puts &= engine.ops().has_unfinished_puts();
        if self.awaits_puts || (self.is_new && engine.needs_flush() && engine.flush(None).is_some()) {
            return Some(false);
        }
        let mut worked = std::mem::take(&mut self.is_new);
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
        let (awaits_puts, awaited, posted) = (call.kind == CallKind::ScopeBarrier, Vec::new(), Vec::new());
        let running = Running { schedule, tag, combine, handle, awaits_puts, is_new: true, awaited, posted };
        self.runtime.start(Box::new(running));
        handle
    }
}
