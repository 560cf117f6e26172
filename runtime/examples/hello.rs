//! Each rank writes its number into its neighbour's memory.

fn main() -> std::process::ExitCode {
    spmd::run(|world| {
        let (me, n) = (world.rank(), world.size());
        let inbox = world.region::<u64>(1)?;
        world.put(inbox.at((me + 1) % n), &[me as u64])?;
        world.barrier()?;
        println!("rank {me} heard from rank {}", inbox.local().load(0));
        spmd::Result::Ok(())
    })
}
