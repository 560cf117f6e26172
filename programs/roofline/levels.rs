//! Which level of the memory holds a working set, and the sizes that measure each level.

use std::fmt;

/// Memory is measured with this many times what the caches hold, so that hits are rare.
const BEYOND_CACHES: usize = 8;
const FLUSHED_CACHES: usize = 4;
/// Stands in for the caches where the system describes none.
pub const ASSUMED_CACHE_BYTES: usize = 64 << 20;

/// A cache, or memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Cache(usize),
    Memory,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cache(level) => f.pad(&format!("L{level}")),
            Self::Memory => f.pad("memory"),
        }
    }
}

/// The caches of a host, as one of its ranks can use them.
#[derive(Debug)]
pub struct Levels {
    /// Innermost first, each with the bytes per rank that measure it.
    caches: Vec<Span>,
}

#[derive(Debug)]
struct Span {
    level: usize,
    /// What this cache and those inside it hold: a victim cache adds to them.
    holds: usize,
    measured_at: usize,
}

impl Levels {
    /// From each rank's list of (level, its share of that cache), innermost first. Shares differ
    /// where ranks are spread unevenly, or cores are of several kinds.
    pub fn new(ranks: &[Vec<(usize, usize)>]) -> Self {
        let mut caches = Vec::<Span>::new();
        for &(level, _) in ranks.iter().max_by_key(|shares| shares.len()).into_iter().flatten() {
            let shares = ranks.iter().flatten().filter(|share| share.0 == level).map(|share| share.1);
            let (least, most) = (shares.clone().min().unwrap_or(0), shares.max().unwrap_or(0));
            let inner = caches.last().map_or(0, |span| span.holds);
            // Well clear of both edges. Other tenants of a large cache make its far half unsafe.
            let half_full = inner + least / 2;
            let measured_at = if inner == 0 { half_full } else { half_full.min(BEYOND_CACHES * inner) };
            caches.push(Span { level, holds: inner + most, measured_at });
        }
        Self { caches }
    }

    pub fn holding(&self, bytes: usize) -> Level {
        let span = self.caches.iter().find(|span| bytes <= span.holds);
        span.map_or(Level::Memory, |span| Level::Cache(span.level))
    }

    /// The working set of one rank that measures the roof of `level`.
    pub fn size_for(&self, level: Level) -> usize {
        let span = self.caches.iter().find(|span| Level::Cache(span.level) == level);
        span.map_or(BEYOND_CACHES * self.cached_bytes(), |span| span.measured_at)
    }

    pub fn all(&self) -> impl Iterator<Item = Level> {
        self.caches.iter().map(|span| Level::Cache(span.level)).chain([Level::Memory])
    }

    /// Whether so much of `bytes` may stay in a cache further in that its level's roof is too low.
    pub fn straddles(&self, bytes: usize) -> bool {
        let level = self.holding(bytes);
        level != Level::Cache(1) && bytes < self.size_for(level)
    }

    /// What each rank overwrites to make the caches cold.
    pub fn flush_bytes(&self) -> usize {
        FLUSHED_CACHES * self.cached_bytes()
    }

    fn cached_bytes(&self) -> usize {
        self.caches.last().map_or(ASSUMED_CACHE_BYTES, |span| span.holds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const K: usize = 1024;

    #[test]
    fn each_size_lies_in_the_level_that_it_measures() {
        let rank = |l2, l3| vec![(1, 32 * K), (2, l2 * K), (3, l3 * K)];
        for (ranks, sizes) in [
            (vec![rank(512, 16384)], vec![16, 256, 4352, 135_424]),
            // An L3 share smaller than the L2.
            (vec![rank(1024, 704)], vec![16, 256, 1408, 14_080]),
            (vec![rank(512, 4096), rank(512, 32768)], vec![16, 256, 2592, 266_496]),
            (vec![vec![]], vec![512 * K]),
        ] {
            let levels = Levels::new(&ranks);
            assert_eq!(Vec::from_iter(levels.all().map(|level| levels.size_for(level) / K)), sizes);
            assert!(levels.all().all(|level| levels.holding(levels.size_for(level)) == level));
        }
    }

    #[test]
    fn a_size_just_beyond_a_cache_straddles() {
        let levels = Levels::new(&[vec![(1, 32 * K), (2, 512 * K)]]);
        let sizes = [4, 32, 33, 256, 544, 545, 8000];
        assert_eq!(sizes.map(|k| levels.straddles(k * K)), [false, false, true, false, false, true, false]);
        assert!(Levels::new(&[vec![]]).straddles(4 * K));
    }
}
