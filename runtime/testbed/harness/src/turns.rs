//! Tests run side by side, but for those that need the machine to themselves.

use std::cell::RefCell;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

static MACHINE: RwLock<()> = RwLock::new(());

enum Turn {
    Shared { _guard: RwLockReadGuard<'static, ()> },
    Alone { _guard: RwLockWriteGuard<'static, ()> },
}

// A test has a thread of its own, so its turn ends with it.
thread_local!(static TURN: RefCell<Option<Turn>> = const { RefCell::new(None) });

/// From here to its end, the calling test is the only one with jobs.
pub fn alone() {
    if !TURN.with_borrow(|turn| matches!(turn, Some(Turn::Alone { .. }))) {
        TURN.take();
        TURN.set(Some(Turn::Alone { _guard: MACHINE.write().unwrap_or_else(PoisonError::into_inner) }));
    }
}

/// Waits until no other test is [`alone`].
pub(crate) fn share() {
    if TURN.with_borrow(Option::is_none) {
        TURN.set(Some(Turn::Shared { _guard: MACHINE.read().unwrap_or_else(PoisonError::into_inner) }));
    }
}
