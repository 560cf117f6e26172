//! The cycle clock, and rates that are measured: a model name need not state one.

#![allow(unsafe_code)]

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// Nanoseconds on a clock that all processes of a host share.
pub fn host_time_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The cycle clock: x86's time-stamp counter, Arm's virtual counter, and nanoseconds elsewhere.
/// It ticks at [`cycle_clock_hz`], whatever the speed of the core.
#[inline]
pub fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has both instructions, and they touch no memory.
    unsafe {
        std::arch::x86_64::_mm_lfence();
        std::arch::x86_64::_rdtsc()
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: Linux lets programs read this register.
    unsafe {
        let ticks;
        std::arch::asm!("isb", "mrs {}, cntvct_el0", out(reg) ticks, options(nostack));
        ticks
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    host_time_ns()
}

/// The rate of [`cycles`], measured once.
pub fn cycle_clock_hz() -> f64 {
    static RATE: LazyLock<f64> = LazyLock::new(|| {
        let (start, first) = both_clocks();
        std::thread::sleep(Duration::from_millis(20));
        let (end, last) = both_clocks();
        last.wrapping_sub(first) as f64 / (end - start).as_secs_f64()
    });
    *RATE
}

/// Tries until nothing came between the two readings, or a few times.
fn both_clocks() -> (Instant, u64) {
    let read = || (Instant::now(), cycles(), Instant::now());
    let tightest = (0..8).map(|_| read()).min_by_key(|&(before, _, after)| after - before);
    let (time, ticks, _) = tightest.unwrap_or_else(read);
    (time, ticks)
}

// A register is added because some cores add small constants in no time.
#[cfg(target_arch = "x86_64")]
macro_rules! addition {
    () => {
        "add {sum}, {one}"
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! addition {
    () => {
        "add {sum}, {sum}, {one}"
    };
}

/// How fast this core runs now, from a chain of additions that take one cycle each.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub fn core_clock_hz() -> Option<f64> {
    const CHAIN: u32 = 100;
    const CHAINS: u32 = 10_000;
    let one_try = |_| {
        let (start, mut sum) = (Instant::now(), 0_u64);
        for _ in 0..CHAINS {
            // SAFETY: only the named registers and the flags change.
            unsafe {
                std::arch::asm!(
                    ".rept {chain}", addition!(), ".endr",
                    chain = const CHAIN, sum = inout(reg) sum, one = in(reg) 1_u64, options(nostack),
                );
            }
        }
        sum as f64 / start.elapsed().as_secs_f64()
    };
    (0..50).map(one_try).reduce(f64::max)
}

/// Unknown on this architecture.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn core_clock_hz() -> Option<f64> {
    None
}
