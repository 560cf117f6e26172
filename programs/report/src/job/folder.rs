//! What a job's folder says beside its results: what was planned, and what became of it.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use spmd_record::Examination;
use spmd_verdict::limits::Limits;

use crate::Result;

#[derive(Default)]
pub struct Folder {
    /// The lines of `plan.txt`, each a key and a value. Older folders have none.
    plan: Vec<(String, String)>,
    /// The name and the outcome of each step that has ended.
    pub steps: Vec<(String, String)>,
    /// The hosts that stopped answering.
    pub silent: Vec<String>,
    pub examinations: Vec<Examination>,
    pub limits: Limits,
    /// What can't be read of the limits and the doctor's findings, and why.
    pub unreadable: Vec<String>,
}

fn read_optional(path: &Path) -> Result<String> {
    match fs::read_to_string(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => {
            Err(format!("cannot read {}: {cause}", path.display()).into())
        }
        text => Ok(text.unwrap_or_default().trim_start_matches('\u{feff}').into()),
    }
}

impl Folder {
    pub fn is_at(path: &Path) -> bool {
        ["plan.txt", "steps.txt"].iter().any(|name| path.join(name).exists())
    }

    pub fn read(path: &Path) -> Result<Self> {
        let pairs = |name: &str| -> Result<Vec<(String, String)>> {
            let pair =
                |line: &str| line.trim().split_once(' ').map(|(key, value)| (key.into(), value.into()));
            Ok(read_optional(&path.join(name))?.lines().filter_map(pair).collect())
        };
        let silent = read_optional(&path.join("silent.txt"))?.split_whitespace().map(Into::into).collect();
        let mut folder =
            Self { plan: pairs("plan.txt")?, steps: pairs("steps.txt")?, silent, ..Self::default() };
        let (limits, doctor) = (path.join("limits.txt"), path.join("spmd-doctor.json"));
        if limits.exists() || folder.planned("limits").next().is_some() {
            (folder.limits, folder.unreadable) = Limits::read(&limits)?;
        }
        if let json @ [_, ..] = read_optional(&doctor)?.as_bytes() {
            match serde_json::from_slice(json) {
                Ok(examinations) => folder.examinations = examinations,
                Err(cause) => folder.unreadable.push(format!("{}: {cause}. Run again", doctor.display())),
            }
        }
        Ok(folder)
    }

    pub fn has_plan(&self) -> bool {
        !self.plan.is_empty()
    }

    pub fn planned(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.plan.iter().filter(move |(own, _)| own == key).map(|(_, value)| value.as_str())
    }

    pub fn is_acceptance(&self) -> bool {
        self.planned("job").any(|job| job == "acceptance")
            || self.steps.iter().any(|(name, _)| name == "spmd-doctor")
    }

    /// The cores of a host, without those that the scheduler keeps from all jobs.
    pub fn cores(&self, host: &Examination) -> Option<usize> {
        let offered = self.planned("cpus").find_map(|count| count.parse().ok());
        Some(host.cores?.min(offered.unwrap_or(usize::MAX)))
    }

    /// The ports of a host that are to be judged.
    pub fn ports<'h>(&self, host: &'h Examination) -> Vec<&'h String> {
        let takes_all = self.planned("port").next().is_none();
        let is_chosen = |port: &&String| takes_all || self.planned("port").any(|name| is_called(port, name));
        host.ports.iter().filter(is_chosen).collect()
    }
}

/// A device's name stands for all its ports.
pub fn is_called(port: &str, name: &str) -> bool {
    port == name || port.split(':').next() == Some(name)
}
