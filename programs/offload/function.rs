//! The two functions that reduce the data, and the checks of their results.

use std::hint::black_box;

use spmd::{Shared, World};
use spmd_bench::Mismatch;

use crate::wire::{Place, SERVER};

const WORD: usize = size_of::<u32>();
const KEY: usize = size_of::<u64>();
const WORDS_PER_ENTRY: usize = 8;
/// The filter's keys. Neither is 0, which marks erased memory.
const WANTED: u32 = 1;
const UNWANTED: u32 = 2;
/// Memory that a peer can reach is read through a copy, in pieces that stay in the L1 cache.
const PIECE: usize = 4096;
/// A long search shows a sign of life this often, so that the peer does not time out.
const DIVISIONS_PER_POLL: u64 = 1 << 24;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Function {
    /// Find the first COST primes, slowly
    Primes,
    /// Pick out the one key in COST that matches
    Filter,
}

/// A function at one size and cost. Its output is never empty.
#[derive(Clone, Copy)]
pub struct Task {
    pub function: Function,
    pub entries: usize,
    pub cost: usize,
}

impl Task {
    pub const LARGEST_ENTRY_BYTES: usize = WORDS_PER_ENTRY * WORD;

    pub fn new(function: Function, entries: usize, cost: usize) -> Result<Self, String> {
        let task = Self { function, entries, cost };
        match task.elements() {
            (most, _) if cost > most => {
                Err(format!("-c {cost} leaves no output: with -i {entries} it can be at most {most}."))
            }
            _ => Ok(task),
        }
    }

    /// How many the input has, and the size of one.
    fn elements(&self) -> (usize, usize) {
        match self.function {
            Function::Primes => (WORDS_PER_ENTRY * self.entries, WORD),
            Function::Filter => (self.entries, KEY),
        }
    }

    pub fn input_bytes(&self) -> usize {
        let (count, size) = self.elements();
        count * size
    }

    pub fn output_bytes(&self) -> usize {
        let (count, size) = self.elements();
        count / self.cost * size
    }

    pub fn moved_bytes(&self, place: Place) -> usize {
        match place {
            Place::Server => self.output_bytes(),
            Place::Client => self.input_bytes(),
        }
    }

    /// What the client sends: the round's number, or the key to look for.
    pub fn key(&self, round: u64) -> u32 {
        match self.function {
            Function::Primes => round as u32,
            Function::Filter => WANTED,
        }
    }

    /// The matches come last. The prime search reads no input.
    pub fn fill_input(&self, input: Shared<u8>) {
        if self.function == Function::Filter {
            let first_match = self.entries - self.entries / self.cost;
            for index in 0..self.entries {
                let key = if index < first_match { UNWANTED } else { WANTED };
                input.slice(index * KEY..).write(&u64::from(key).to_ne_bytes());
            }
        }
    }

    /// Returns the length of the output.
    pub fn run(&self, world: &World, key: u32, input: Shared<u8>, output: Shared<u8>) -> spmd::Result<usize> {
        match self.function {
            Function::Primes => {
                black_box(nth_prime(black_box(self.cost), || world.progress())?);
                Ok(self.output_bytes())
            }
            Function::Filter => Ok(filter(key.into(), input.slice(..self.input_bytes()), output)),
        }
    }

    pub fn stamp(&self, key: u32, payload: Shared<u8>) {
        if self.function == Function::Primes {
            payload.slice(payload.len() - WORD..).write(&stamp_for(key).to_ne_bytes());
        }
    }

    /// Clears the last element, so that one round's result can't pass for the next one's.
    pub fn erase(&self, payload: Shared<u8>) {
        let (_, size) = self.elements();
        payload.slice(payload.len() - size..).write(&[0; KEY][..size]);
    }

    pub fn check(&self, key: u32, arrived: Shared<u8>, result: Shared<u8>) -> Option<Mismatch> {
        let differs = |expected, found| Mismatch::in_number(SERVER, expected, found);
        match self.function {
            Function::Primes => {
                let mut stamp = [0; WORD];
                arrived.slice(arrived.len() - WORD..).read(&mut stamp);
                differs(stamp_for(key).into(), u32::from_ne_bytes(stamp).into())
            }
            Function::Filter => {
                let mut mismatch = differs(self.output_bytes() as u64, result.len() as u64);
                for_each_key(result, |found| mismatch = mismatch.or(differs(key.into(), found)));
                mismatch
            }
        }
    }
}

fn stamp_for(round: u32) -> u32 {
    round.wrapping_mul(100)
}

/// Tries every smaller number as a divisor: the point is to be slow.
fn nth_prime(n: usize, mut poll: impl FnMut() -> spmd::Result<()>) -> spmd::Result<u32> {
    let (mut prime, mut divisions) = (0, 0);
    for found in (2..u32::MAX).filter(|&number| (2..number).all(|divisor| number % divisor != 0)).take(n) {
        prime = found;
        divisions += u64::from(found);
        if divisions >= DIVISIONS_PER_POLL {
            divisions = 0;
            poll()?;
        }
    }
    Ok(prime)
}

/// Copies the keys that equal `wanted` while `output` has room, and returns their bytes.
fn filter(wanted: u64, input: Shared<u8>, output: Shared<u8>) -> usize {
    let mut filled = 0;
    for_each_key(input, |key| {
        if key == wanted && filled < output.len() {
            output.slice(filled..).write(&key.to_ne_bytes());
            filled += KEY;
        }
    });
    filled
}

fn for_each_key(keys: Shared<u8>, mut visit: impl FnMut(u64)) {
    let mut piece = [0; PIECE];
    for start in (0..keys.len()).step_by(PIECE) {
        let piece = &mut piece[..PIECE.min(keys.len() - start)];
        keys.slice(start..).read(piece);
        piece.as_chunks().0.iter().for_each(|&key| visit(u64::from_ne_bytes(key)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_primes_and_polls_only_when_it_is_long() {
        for (n, prime, polls) in [(1, 2, 0), (64, 311, 0), (2500, 22307, 1)] {
            let mut polled = 0;
            let poll = || {
                polled += 1;
                Ok(())
            };
            assert_eq!((nth_prime(n, poll).unwrap(), polled), (prime, polls));
        }
    }

    #[test]
    fn only_this_rounds_stamp_passes() {
        let task = Task::new(Function::Primes, 1, 3).unwrap();
        let mut bytes = vec![0; task.output_bytes()];
        let payload = Shared::from_mut(&mut bytes);
        task.stamp(7, payload);
        assert!(task.check(7, payload, payload).is_none() && task.check(8, payload, payload).is_some());
        assert_eq!(bytes, [[0; 4], 700_u32.to_ne_bytes()].concat());
    }

    #[test]
    fn the_filter_keeps_the_matches_and_a_lost_one_shows() {
        let task = Task::new(Function::Filter, 1300, 7).unwrap();
        let (mut input, mut output) = (vec![0; 10400], vec![0; 10400]);
        let (input, output) = (Shared::from_mut(&mut input), Shared::from_mut(&mut output));
        let run = || output.slice(..filter(WANTED.into(), input, output));
        task.fill_input(input);
        assert_eq!((run().len(), task.check(WANTED, input, run())), (185 * 8, None));

        let result = run();
        task.erase(result);
        assert!(task.check(WANTED, result, result).is_some());
        task.erase(input);
        assert!(task.check(WANTED, input, run()).is_some());
    }
}
