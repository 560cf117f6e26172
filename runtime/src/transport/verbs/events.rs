//! What a device reports only as an asynchronous event.

use super::Verbs;

impl Verbs {
    pub(super) fn check_events(&mut self) {}
}
