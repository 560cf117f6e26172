//! Runs the job scripts.

use std::process::Output;

use spmd_harness::{TempDir, skip};

use super::*;

pub const LAUNCH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../launch");

/// roofline takes longer than all the others together, so only `make acceptance` runs it in a job.
pub const SUITE: [&str; 6] = ["offload", "pingpong", "pipebcast", "putget", "testalign", "testbarrier"];
/// What acceptance measures when the site leaves out roofline.
pub const ACCEPTANCE: [&str; 4] = ["collectives", "linkscan", "netload", "spmd-selftest"];
pub const ONLY_SCAN: &str = "LEAVE_OUT=(spmd-selftest roofline netload collectives)";
/// Two names of this host, so that the launcher needs no remote shell.
const HOSTS: &str = "localhost\nlocalhost slots=4 # again\n\n127.0.0.1:2\n";

/// A folder to submit from, with a site file.
pub struct Site(TempDir);

impl Site {
    pub fn new(settings: &str) -> Self {
        // A job beside it would disturb its measurements, and so change its verdict.
        spmd_harness::alone();
        let site = Self(scratch());
        let report = report_program();
        let programs = report.parent().unwrap().display();
        fs::write(site.path("site.sh"), format!("PROGRAMS='{programs}'\n{settings}\n")).unwrap();
        fs::write(site.path("hosts"), HOSTS).unwrap();
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs `script`, in which `$launch` is the folder of the job scripts.
    pub fn shell(&self, mut command: Command, script: &str) -> Output {
        let inherited = env::vars_os().map(|(name, _)| name).filter(|name| {
            let name = name.to_string_lossy();
            !["SPMD_MPIRUN", "SPMD_SLURM_NODES"].contains(&&*name)
                && ["SPMD_", "SLURM_", "PBS_"].iter().any(|start| name.starts_with(start))
        });
        for name in inherited {
            command.env_remove(name);
        }
        command.args(["timeout", "900", "bash", "-ec", script]).current_dir(self.0.path());
        command.env("launch", LAUNCH).env("SPMD_SITE", "site.sh").output().unwrap()
    }

    pub fn here(&self, script: &str) -> Output {
        let mut command = Command::new("env");
        command.args(steal::hiding_steal()).envs(Job::local_settings());
        self.shell(command, script)
    }

    /// The programs that left a CSV in a job's folder. All must have finished, with sound data,
    /// and be in the job's report.
    #[track_caller]
    pub fn runs(&self, job_id: &str) -> Vec<Run> {
        let mut files = csv_files(&self.path("results").join(job_id));
        files.sort();
        let runs: Vec<_> = files.iter().map(|file| spmd_record::read(file).unwrap()).collect();
        let report = self.read(&format!("results/{job_id}/report.html"));
        for run in &runs {
            assert!(run.warnings.is_empty() && report.contains(&run.rows[0].run_id));
            assert!(run.sidecar.as_ref().unwrap().finished && !run.rows.is_empty());
            assert!(run.rows.iter().all(|row| row.verified != Some(false)));
        }
        runs
    }

    /// The id of the only job so far.
    pub fn job_id(&self) -> String {
        let folder = fs::read_dir(self.path("results")).unwrap().next().unwrap();
        folder.unwrap().file_name().into_string().unwrap()
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}

pub fn programs(runs: &[Run]) -> Vec<&str> {
    runs.iter().map(|run| &*run.rows[0].program).collect()
}

pub fn slurm() -> Option<Command> {
    let testbed = || Command::new(format!("{LAUNCH}/slurm"));
    let check = testbed().arg("--check").output().unwrap();
    if !check.status.success() {
        skip(String::from_utf8_lossy(&check.stderr).trim());
    }
    check.status.success().then(testbed)
}
