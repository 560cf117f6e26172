//! What a program can learn of the RDMA ports.

use std::net::Ipv6Addr;

/// One port of an RDMA device.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RdmaPort {
    /// The device's name, such as `mlx5_0`.
    pub device: String,
    /// The port's number, from 1.
    pub number: u8,
    /// Whether it can carry traffic.
    pub active: bool,
    /// `InfiniBand`, `Ethernet`, or `iWARP`, which the runtime can't use.
    pub link_layer: String,
    /// The link's rate.
    pub gbit_per_s: Option<f64>,
    /// The active MTU in bytes.
    pub mtu: usize,
    /// The chosen entry of the GID table.
    pub gid_index: Option<u8>,
    /// The address in that entry.
    pub gid: Option<Ipv6Addr>,
    /// The firmware's version.
    pub firmware: String,
    /// The NUMA node that the NIC is attached to.
    pub numa_node: Option<u32>,
    /// Whether the kernel emulates the device, as Soft-RoCE does.
    pub software: bool,
    /// Whether the device has shared receive queues, without which the runtime can't use it.
    pub shared_receive_queue: bool,
}

impl RdmaPort {
    /// As `SPMD_DEVICE` takes it.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let device = world.rdma_port().map(|port| port.name());
    /// # Ok(()) }
    /// ```
    pub fn name(&self) -> String {
        format!("{}:{}", self.device, self.number)
    }

    /// Whether it is Omni-Path, on which the runtime takes MPI unless the device is named.
    ///
    /// ```no_run
    /// # fn example(world: &spmd::World) -> spmd::Result<()> {
    /// let runs_on_the_cpu = world.rdma_port().is_some_and(|port| port.is_omni_path());
    /// # Ok(()) }
    /// ```
    pub fn is_omni_path(&self) -> bool {
        // The kernel names these devices `hfi1_0`, and udev `opap94s0`.
        self.device.starts_with("hfi") || self.device.starts_with("opa")
    }
}

/// What [`Config::rdma_ports`](crate::Config::rdma_ports) found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RdmaSurvey {
    /// Every port of every device that could be opened.
    pub ports: Vec<RdmaPort>,
    /// The index of the port that a lone rank would try first, or why there is none and what to do about it.
    pub chosen: Result<usize, String>,
}
