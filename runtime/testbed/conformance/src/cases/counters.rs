//! Soft-RoCE's own counters show that payloads cross the device.

use std::time::Duration;

use spmd::Result;
use spmd::diagnostics::RdmaPort;

use super::{Case, case};
use crate::context::Context;
use crate::memory::contents;

pub const CASES: &[Case] = &[case!(payload_crosses_the_device).on_request()];

const LEN: usize = 1 << 20;

fn read(port: &RdmaPort, counter: &str) -> usize {
    // The kernel serves a cached count for 10 ms.
    std::thread::sleep(Duration::from_millis(30));
    let (device, number) = (&port.device, port.number);
    let path = format!("/sys/class/infiniband/{device}/ports/{number}/hw_counters/{counter}");
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    text.trim().parse().unwrap()
}

/// Each operation moves a payload from rank 0 to the last rank, which is on the other host.
fn payload_crosses_the_device(cx: &Context) -> Result<()> {
    let (world, port) = (cx.world, cx.world.rdma_port().expect("verbs is in use"));
    let (sender, receiver) = (cx.me == 0, cx.me == cx.last);
    let counter = if sender { "sent_pkts" } else { "rcvd_pkts" };
    let region = world.region(LEN)?;
    for operation in ["put", "get", "send"] {
        let pattern = cx.fresh_pattern();
        let mut near = if sender { pattern.bytes(LEN) } else { vec![0; LEN] };
        region.local().write(&near);
        let before = read(port, counter);
        world.barrier()?;
        match operation {
            "put" if sender => world.put(region.at(cx.last), &near)?,
            "get" if receiver => world.get(region.at(0), &mut near)?,
            "send" if sender => world.send(cx.last, 0, &near)?,
            "send" if receiver => _ = world.recv(0, 0, &mut near)?,
            _ => {}
        }
        world.barrier()?;
        if receiver {
            let found = if operation == "put" { contents(region.local()) } else { near };
            pattern.check(&found, operation);
        }
        if sender || receiver {
            let (packets, least) = (read(port, counter) - before, LEN / port.mtu);
            assert!(packets >= least, "{operation}: {counter} rose by {packets}, not {least}");
        }
    }
    region.free()
}
