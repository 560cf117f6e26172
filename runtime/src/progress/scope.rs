//! Waiting for the operations of a scope.

use std::time::{Duration, Instant};

use super::Runtime;
use crate::protocol::{Awaited, ScopeId};

/// How long a scope whose body failed waits in silence. The job may end before the error is returned.
const SILENT_WAIT: Duration = Duration::from_millis(500);

impl Runtime {
    #[inline]
    pub fn finish_scope(&mut self, scope: ScopeId) {
        self.ops().stay_for_scope(scope, true);
        self.wait_until(Awaited::Scope(scope), |runtime| runtime.ops().all_finished(scope));
        self.ops().stay_for_scope(scope, false);
        self.send_replies();
    }

    /// Withdraws what it can of a scope whose body failed. Tells whether the rest has soon finished.
    #[cold]
    pub fn abandon_scope(&mut self, scope: ScopeId) -> bool {
        self.engine.withdraw_scope(scope);
        let start = Instant::now();
        self.wait_until(Awaited::Scope(scope), |runtime| {
            runtime.ops().all_finished(scope) || start.elapsed() > SILENT_WAIT
        });
        self.ops().all_finished(scope)
    }
}
