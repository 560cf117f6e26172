//! The command line, and the experiments that it asks for.

use clap::ArgGroup;
use spmd_bench::sizes;

use crate::function::{Function, Task};
use crate::meter::Measure;
use crate::wire::{Operation, Place, Way};

/// Compares reducing data at the server and moving the result with moving the data and reducing it
/// at the client. Rank 0 is the client, rank 1 the server.
#[derive(clap::Parser)]
#[command(group = ArgGroup::new("mode").required(true).args(["send", "write", "read", "sweep"]))]
pub struct Args {
    /// The server sends
    #[arg(short)]
    send: bool,
    /// The server writes into the client's memory
    #[arg(short)]
    write: bool,
    /// The client reads the server's memory
    #[arg(short)]
    read: bool,
    /// Run all six ways for each -i and -c, which may then be lists, and name the winners
    #[arg(long)]
    pub sweep: bool,
    /// The size of the input, in entries of 32 bytes (8 for the filter)
    #[arg(short = 'i', required = true, value_delimiter = ',', value_parser = entries)]
    entries: Vec<usize>,
    /// How many primes the function finds, and by what factor it reduces the data
    #[arg(short, required = true, value_delimiter = ',', value_parser = sizes::size_in(1.., "must be at least 1"))]
    cost: Vec<usize>,
    /// Where the function runs
    #[arg(short = 'f', required_unless_present = "sweep", conflicts_with = "sweep")]
    place: Option<Place>,
    /// What to report for each round
    #[arg(short, default_value = "time")]
    pub measure: Measure,
    /// The function
    #[arg(long, default_value = "primes")]
    function: Function,
    /// Measured rounds, after 5 to warm up
    #[arg(long, value_name = "N", default_value = "1000", value_parser = sizes::positive_count)]
    pub rounds: u64,
}

fn entries(text: &str) -> Result<usize, String> {
    let addressable = |&entries: &usize| entries.checked_mul(Task::LARGEST_ENTRY_BYTES).is_some();
    Some(sizes::size_in(1.., "must be at least 1")(text)?)
        .filter(addressable)
        .ok_or_else(|| "too large".into())
}

impl Args {
    pub fn tasks(&self) -> Result<Vec<Task>, String> {
        if !self.sweep && (self.entries.len() > 1 || self.cost.len() > 1) {
            return Err("-i and -c take one value each. For lists, use --sweep.".into());
        }
        let pairs = self.entries.iter().flat_map(|&entries| self.cost.iter().map(move |&c| (entries, c)));
        pairs.map(|(entries, cost)| Task::new(self.function, entries, cost)).collect()
    }

    pub fn ways(&self) -> Vec<Way> {
        let flags =
            [(self.send, Operation::Send), (self.write, Operation::Write), (self.read, Operation::Read)];
        let operations = flags.into_iter().filter(|&(given, _)| given || self.sweep);
        let places = self.place.map_or(vec![Place::Server, Place::Client], |place| vec![place]);
        let ways_at = |place| operations.clone().map(move |(_, operation)| Way { operation, place });
        places.into_iter().flat_map(ways_at).collect()
    }
}
