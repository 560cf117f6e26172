//! Lengths worth trying.
//!
//! The runtime's thresholds are private, but each lies at a power of two or a header's length
//! below one. So do the MTUs. Only the inline size is the device's own choice.

use std::collections::BTreeSet;

const LARGEST_THRESHOLD: usize = 256 << 10;
const LONGEST_HEADER: usize = 64;

/// Unreceived bytes from one peer beyond which a sender holds back.
pub const EAGER_BUDGET: usize = 1 << 20;

/// Long enough for the protocol of the longest messages.
pub const LONG: usize = LARGEST_THRESHOLD + 4099;

/// One length for each way that bytes can travel.
pub const PER_PROTOCOL: [usize; 8] = [0, 1, 40, 41, 1001, 4099, 33_001, LONG];

fn around_thresholds(every_length_to: usize, headers: &[usize]) -> Vec<usize> {
    let mut sizes: BTreeSet<usize> = (0..=every_length_to).collect();
    for power in (6..=LARGEST_THRESHOLD.ilog2()).map(|exponent| 1usize << exponent) {
        for threshold in headers.iter().map(|header| power - header) {
            sizes.extend(threshold.saturating_sub(1)..=threshold + 1);
        }
    }
    sizes.into_iter().collect()
}

/// Either side of the thresholds as they are tuned now.
pub fn edges() -> Vec<usize> {
    around_thresholds(42, &[0, 16, 24])
}

/// Either side of wherever a header of whole words could put a threshold.
pub fn word_edges() -> Vec<usize> {
    let headers = Vec::from_iter((0..=LONGEST_HEADER).step_by(8));
    let mut sizes = around_thresholds(130, &headers);
    sizes.push(EAGER_BUDGET + 1);
    sizes
}

/// Every length at which a threshold could lie, whatever the inline size.
pub fn dense() -> Vec<usize> {
    let mut sizes = around_thresholds(1100, &Vec::from_iter(0..=LONGEST_HEADER));
    sizes.extend(EAGER_BUDGET - 1..=EAGER_BUDGET + 1);
    sizes
}
