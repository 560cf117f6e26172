//! Ranks that have once written to the first two, and then sleep while those are timed.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use spmd::{Result, World};

use crate::timing::Page;

/// Words of the page that its probe leaves alone.
const ASLEEP: usize = 1;
const DONE: usize = 2;

/// Returns to the pair once all others sleep, and to those once the pair has called [`wake`].
pub fn settle(world: &World, page: &Page) -> Result<()> {
    let bystanders = 2..world.size();
    let sleep_until = |word: usize, count: usize, millis: u64| {
        while page[word].load(Relaxed) < count as u64 {
            std::thread::sleep(Duration::from_millis(millis));
        }
    };
    if bystanders.contains(&world.rank()) {
        (0..2).try_for_each(|rank| world.send(rank, 0, &[0u8]))?;
        page[ASLEEP].fetch_add(1, Relaxed);
        // Seldom, since all waking at once disturbs a sample.
        sleep_until(DONE, 2, 2000);
    } else {
        sleep_until(ASLEEP, bystanders.len(), 10);
        bystanders.into_iter().try_for_each(|rank| world.recv(rank, 0, &mut [0u8]).map(drop))?;
    }
    Ok(())
}

pub fn wake(page: &Page) {
    page[DONE].fetch_add(1, Relaxed);
}
