//! A fault on one rank ends the whole job, on one host.

mod common;

use common::Route;
use common::faults::assert_ends_the_job;

/// A module with a test for each fault named.
macro_rules! faults {
    ($module:ident, $route:ident: $($fault:ident)*) => {
        mod $module {
            use super::*;
            $(
                #[test]
                fn $fault() {
                    assert_ends_the_job(Route::$route, 3, &stringify!($fault).replace('_', "-"));
                }
            )*
        }
    };
}

faults! { shm, Shm:
    error panic exit_zero exit_three kill error_in_scope panic_in_scope
    other_collective other_length other_region early_return silence never_sends
    other_broadcast_length other_root reduce_in_broadcast
}

faults! { mpi, Mpi: error exit_zero kill error_in_scope panic_in_scope other_collective }

#[cfg(feature = "verbs")]
faults! { double, Double: error exit_zero kill error_in_scope panic_in_scope other_collective }
