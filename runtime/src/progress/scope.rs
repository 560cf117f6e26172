//! Waiting for the operations of a scope.

use std::fmt::Display;
use std::time::Duration;

use super::Runtime;
use crate::job;
use crate::protocol::{Awaited, Backoff, ScopeId};

/// How long a scope whose body failed waits for what is still in flight.
const GRACE: Duration = Duration::from_secs(3);

impl Runtime {
    #[inline]
    pub fn finish_scope(&mut self, scope: ScopeId) {
        self.ops().stay_for_scope(scope, true);
        self.wait_until(Awaited::Scope(scope), |runtime| runtime.ops().all_finished(scope));
        self.ops().stay_for_scope(scope, false);
        self.send_replies();
    }

    /// Cancels the receives of a scope whose body failed. What stays in flight ends the job.
    #[cold]
    pub fn abandon_scope(&mut self, scope: ScopeId, error: &dyn Display) {
        for id in Vec::from_iter(self.ops().unfinished_in(scope)) {
            self.engine.cancel(id);
        }
        let mut backoff = Backoff::default();
        while !self.ops().all_finished(scope) {
            if backoff.waited() > GRACE {
                job::abort(format_args!("{error} (in a scope whose operations are still in flight)"));
            }
            self.catch_up();
            self.engine.idle(&mut backoff, Awaited::Other("a scope that failed", None));
        }
    }
}
