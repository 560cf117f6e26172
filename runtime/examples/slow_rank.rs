//! One rank has three times the work of the others, and a profile finds it:
//!
//! `SPMD_PROFILE=profile.csv mpirun -n 4 slow_rank`

use std::time::Duration;

fn main() -> std::process::ExitCode {
    spmd::run(|world| {
        let mut input = if world.rank() == 0 { vec![0.5; 1000] } else { Vec::new() };
        world.broadcastv(0, &mut input)?;
        let work = Duration::from_millis(if world.rank() == world.size() / 2 { 30 } else { 10 });
        for _ in 0..20 {
            std::thread::sleep(work);
            world.allreduce(spmd::Reduction::Max, &mut input)?;
        }
        spmd::Result::Ok(())
    })
}
