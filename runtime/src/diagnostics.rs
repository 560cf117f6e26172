//! Facts about this host that need no job.

pub use crate::bootstrap::LAUNCHER_VARIABLES;
pub use crate::memory::available_memory;
pub use crate::transport::{RdmaPort, RdmaSurvey};
use crate::{Config, transport};

impl Config {
    /// This host's RDMA ports, and the one that a job with these settings would use. It needs no
    /// job, and works where the transport does not.
    ///
    /// ```no_run
    /// for port in spmd::Config::new().rdma_ports().ports {
    ///     println!("{} is active: {}", port.name(), port.active);
    /// }
    /// ```
    pub fn rdma_ports(&self) -> RdmaSurvey {
        match self.clone().with_environment().parse() {
            Ok(settings) => transport::survey(&settings),
            Err(reason) => RdmaSurvey { chosen: Err(reason), ..transport::survey(&Default::default()) },
        }
    }
}
