//! The one loop in which a rank polls and waits.

mod calls;
mod deadlock;
mod merge;

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use crate::Result;
use crate::placement::Placement;
use crate::protocol::{Awaited, Backoff, Context, Element, Engine, OpId, Ops, Status};
use crate::publish::Publisher;
use crate::schedule::Task;

const RUNNING_TASKS: usize = 16;

pub struct Runtime {
    pub engine: Engine,
    publisher: Publisher,
    /// Only the oldest few of each team run, so that a poll takes bounded time.
    tasks: BTreeMap<Context, VecDeque<Box<dyn Task>>>,
    /// The job is deadlocked.
    is_reporting: bool,
}

impl Runtime {
    pub fn new(engine: Engine, placement: &Placement) -> Self {
        Self {
            engine,
            publisher: Publisher::new(placement.hosts().clone()),
            tasks: BTreeMap::new(),
            is_reporting: false,
        }
    }

    #[inline]
    pub fn ops(&mut self) -> &mut Ops {
        self.engine.ops()
    }

    pub fn element<T: 'static>(&mut self) -> Element {
        self.engine.transfers.elements.of::<T>()
    }

    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        let has_worked = self.engine.progress() | self.publisher.progress(&mut self.engine);
        has_worked | (!self.tasks.is_empty() && self.advance_tasks())
    }

    /// Returns the number of the team's unfinished tasks.
    pub fn start(&mut self, team: Context, task: Box<dyn Task>) -> usize {
        self.tasks.entry(team).or_default().push_back(task);
        self.advance_tasks();
        self.tasks.get(&team).map_or(0, VecDeque::len)
    }

    #[inline(never)]
    fn advance_tasks(&mut self) -> bool {
        let mut has_worked = false;
        self.tasks.retain(|_, tasks| {
            let mut index = 0;
            while index < RUNNING_TASKS
                && let Some(task) = tasks.get_mut(index)
            {
                let advanced = task.advance(&mut self.engine);
                has_worked |= advanced != Some(false);
                match advanced {
                    Some(_) => index += 1,
                    None => _ = tasks.remove(index),
                }
            }
            !tasks.is_empty()
        });
        has_worked
    }

    /// Does what can be done now. Bounded, so that a flood can't keep the caller here.
    #[inline(never)]
    pub fn catch_up(&mut self) {
        self.engine.links().attend();
        if !self.tasks.is_empty() {
            self.engine.watchdog.tick(Instant::now());
        }
        for _ in 0..256 {
            if !self.progress() && !std::mem::take(&mut self.engine.watchdog.had_ping) {
                break;
            }
        }
    }

    #[inline]
    pub fn wait_until(&mut self, awaited: Awaited, mut is_done: impl FnMut(&mut Self) -> bool) {
        self.wait_for(awaited, |runtime| is_done(runtime).then_some(()))
    }

    #[inline]
    pub fn wait_for<T>(&mut self, awaited: Awaited, mut find: impl FnMut(&mut Self) -> Option<T>) -> T {
        let mut backoff = Backoff::default();
        loop {
            if let Some(found) = find(self) {
                return found;
            }
            self.wait_a_moment(&mut backoff, awaited);
        }
    }

    /// One turn of a wait, between two looks at what it is for.
    #[inline(always)]
    pub fn wait_a_moment(&mut self, backoff: &mut Backoff, awaited: Awaited) {
        if self.progress() {
            *backoff = Backoff::default();
        } else if self.engine.idle(backoff, awaited) {
            self.look_for_deadlock(backoff, awaited);
        }
    }

    /// Waits until `awaited` names no more peers.
    pub fn wait_for_each(&mut self, what: &'static str, awaited: impl Fn(&mut Engine) -> Option<usize>) {
        while let Some(peer) = awaited(&mut self.engine) {
            self.wait_until(Awaited::Other(what, Some(peer)), |runtime| {
                awaited(&mut runtime.engine) != Some(peer)
            });
        }
    }

    /// Waits for an operation and removes it.
    pub fn complete(&mut self, id: OpId) -> Result<Status> {
        self.wait_until(Awaited::Op(id), |runtime| runtime.ops().is_finished(id));
        self.ops().take(id)
    }

    pub fn try_for<T>(&mut self, mut find: impl FnMut(&mut Self) -> Option<T>) -> Option<T> {
        find(self).or_else(|| {
            self.catch_up();
            let found = find(self);
            if found.is_none() {
                self.engine.give_way();
            }
            found
        })
    }

    /// Called before a message call returns, so that no peer depends on this rank's next call.
    #[inline]
    pub fn send_replies(&mut self) {
        #[cold]
        fn wait(runtime: &mut Runtime) {
            runtime.wait_until(Awaited::Replies, |runtime| !runtime.engine.transfers.owes_replies());
        }
        if self.engine.transfers.owes_replies() {
            wait(self);
        }
    }
}
