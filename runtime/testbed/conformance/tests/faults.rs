//! A fault on one rank ends the whole job, on one host.

mod common;

use common::Route;
use common::faults::assert_ends_the_job;

/// A module with a test for each fault named.
macro_rules! faults {
    ($module:ident, $route:expr => $($fault:ident)*) => {
        mod $module {
            use super::*;
            $(
                #[test]
                fn $fault() {
                    assert_ends_the_job($route, 3, &stringify!($fault).replace('_', "-"));
                }
            )*
        }
    };
}

faults! { shm, Route::Shm =>
    error panic exit_zero exit_three kill error_in_scope panic_in_scope
    other_collective other_region early_return silence never_sends
    reduce_in_broadcast
    other_call_in_team other_broadcast_long_ago barrier_in_scope call_in_operation leaves_team
    other_call_in_dropped_team caught_panic_in_scope caught_panic_in_exclusive caught_panic_in_exchange
}

faults! { mpi, Route::Mpi =>
    error exit_zero kill error_in_scope panic_in_scope other_collective other_broadcast_long_ago
}

#[cfg(feature = "verbs")]
faults! { model, Route::Model => error exit_zero kill error_in_scope panic_in_scope other_collective }

#[cfg(feature = "verbs")]
faults! { mixed_model, Route::MixedModel(2) => kill caught_panic_in_scope other_collective other_call_in_team }

#[test]
fn data_never_reaches_another_collective() {
    assert_ends_the_job(Route::Shm, 4, "other-broadcast-of-a-pair");
}

#[cfg(feature = "verbs")]
mod faulty_device {
    use super::*;
    use common::faults::assert_ends_the_job_with;

    /// The repeats take receive slots that no credit stands for.
    fn repeats(packets: &str) {
        let variables = [("STRICT_VERBS_REPEAT", packets), ("STRICT_VERBS_ALLOW_RNR", "1")];
        assert_ends_the_job_with(Route::Model, 2, "repeated-packets", &variables);
    }

    #[test]
    fn repeats_1_packet() {
        repeats("1");
    }

    #[test]
    fn repeats_16_packets() {
        repeats("16");
    }

    #[test]
    fn a_stray_completion_does_not_unwind_a_blocking_call() {
        assert_ends_the_job_with(
            Route::Model,
            2,
            "stray-completion",
            &[("STRICT_VERBS_STRAY_COMPLETION", "1")],
        );
    }
}
