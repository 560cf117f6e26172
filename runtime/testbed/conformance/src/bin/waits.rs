//! Jobs whose waits can never end, or end only after the job has been suspended.

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use spmd::{Result, World};

#[derive(Parser)]
struct Options {
    wait: Wait,
}

#[derive(Clone, Copy, ValueEnum)]
enum Wait {
    Receive,
    Probe,
    Any,
    Published,
    Signal,
    /// Rank 1 waits in a barrier while rank 0 works, until the file "go" exists
    Suspended,
}

fn main() -> ExitCode {
    let options = Options::parse();
    spmd::run(|world| wait(world, options.wait))
}

/// All ranks but 0 end their programs at once.
fn wait(world: &World, wait: Wait) -> Result<()> {
    let (flag, mut word) = (world.region::<u64>(1)?, [0u8]);
    match wait {
        Wait::Suspended => suspended(world),
        _ if world.rank() > 0 => Ok(()),
        Wait::Receive => world.recv(None, None, &mut word).map(drop),
        Wait::Probe => world.probe(None, None).map(drop),
        Wait::Any => {
            world.scope(|scope| scope.wait_any(&mut [Some(scope.recv(None, 0, &mut word))]).map(drop))
        }
        Wait::Published => world.next_published().map(drop),
        Wait::Signal => world.wait_signal(flag.local(), 1).map(drop),
    }
}

fn suspended(world: &World) -> Result<()> {
    println!("process {} of rank {}", std::process::id(), world.rank());
    while world.rank() == 0 && !std::path::Path::new("go").exists() {
        world.progress()?;
    }
    world.barrier()
}
