//! The record of one benchmark run: a CSV file with a [`Row`] per measurement and, beside it, a
//! JSON [`Sidecar`] that says how the run was made. `docs/results.md` describes both.

#![forbid(unsafe_code)]

mod cell;
mod error;
mod numbers;
mod profile;
mod reader;
mod row;
mod sidecar;
mod table;
mod writer;

pub use cell::whole_number;
pub use error::{Error, Result};
pub use numbers::{Size, median, median_low, scaled, three_digits};
pub use profile::{CallSite, read_profile};
pub use reader::{Run, read, read_rows};
pub use row::{COMMON_COLUMNS, Row};
pub use sidecar::{Binding, Device, Examination, Host, PortErrors, Sidecar, read_sidecar, sidecar_path};
pub use writer::Writer;

/// The version of the files. Adding a column or a key keeps it; changing a meaning raises it.
pub const FORMAT: u32 = 1;

/// The own column that names what disturbed a row's times, if anything did.
pub const DISTURBED: &str = "disturbed";

/// The own column that names the host on which it happened, where that is known.
pub const DISTURBED_HOST: &str = "disturbed_host";

/// An own column whose name starts with this holds a result, and not a setting.
pub const MEASURED: &str = "measured_";

/// Beyond this efficiency, a roofline kernel shows that its roof was measured too low.
#[doc(hidden)] // Not API: shared by roofline and its report.
pub const ABOVE_ROOF: f64 = 1.05;

fn check_format(format: u32) -> std::result::Result<(), String> {
    match format {
        FORMAT => Ok(()),
        0 => Err("there is no format 0".into()),
        _ => Err(format!(
            "format {format} is newer than this version, which reads format {FORMAT}. Update spmd"
        )),
    }
}
