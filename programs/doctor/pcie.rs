//! A NIC's link to its host. One that trained low is a common cause of a slow node.

use std::path::Path;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub lanes: u32,
    pub gigatransfers: f64,
}

impl Link {
    /// The link as it is, and as the card could have it. A virtual function tells neither.
    pub fn current_and_best(device: &Path) -> Option<(Self, Self)> {
        let number = |file: String| {
            fs::read_to_string(device.join(file)).ok()?.split_whitespace().next()?.parse::<f64>().ok()
        };
        let read = |which: &str| {
            let lanes = number(format!("{which}_link_width")).filter(|lanes| (1.0..=32.0).contains(lanes))?;
            Some(Self { lanes: lanes as u32, gigatransfers: number(format!("{which}_link_speed"))? })
        };
        read("current").zip(read("max"))
    }

    /// In one direction, without the cost of the line code.
    pub fn gbit_per_s(self) -> f64 {
        let code = if self.gigatransfers < 8.0 { 8.0 / 10.0 } else { 128.0 / 130.0 };
        f64::from(self.lanes) * self.gigatransfers * code
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "x{} at {} GT/s", self.lanes, self.gigatransfers)
    }
}
